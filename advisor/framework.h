#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "rankmesh/advisor/layout.h"

namespace rankmesh::advisor {

/// The format of the layers' matrix products. fp16 costs the same as bf16.
enum class Precision : std::uint8_t { kBf16, kFp8, kFp4 };

/// How a framework is configured, apart from the layout.
struct Recipe {
  /// What Recompute::kSelective computes again. The first four are Megatron's `core_attn`, `mlp`,
  /// `moe_act` and `mla_up_proj`.
  struct Selection {
    bool attention = false;
    bool dense_mlp = false;
    bool expert_activation = false;
    bool latent_projection = false;
    bool every_second_layer = false;
  };

  Precision precision = Precision::kBf16;
  bool sequence_parallel = true;
  bool fused_attention = true;  ///< if not, the scores are written to memory
  bool attention_dropout = false;
  bool hidden_dropout = false;
  bool fused_activation = true;  ///< if not, a gated MLP keeps one more tensor
  /// Whether matrix products add to the fp32 gradients themselves.
  bool fused_accumulation = true;
  int bytes_per_gradient = 4;
  /// The most bytes that the loss holds for each logit. A fused loss works in place, and needs 2.
  int bytes_per_logit = 2;
  /// Whether context parallelism exchanges heads by all-to-all, in place of passing keys and values
  /// around a ring.
  bool cp_all_to_all = false;
  bool overlap_dp = false;
  bool overlap_tp = false;
  bool overlap_ep = false;
  /// Whether a token crosses the network once for each domain that has any of its experts, as with
  /// DeepEP, in place of once for each expert.
  bool dispatch_by_domain = false;
  Selection selection;
};

/// What a framework costs beyond the GPU's own rates. These are the constants that are fitted to
/// measured runs, by bench/calibrate_advisor.cc.
struct Overheads {
  /// The host's time to launch one layer's forward and backward pass, and what a mixture of experts
  /// and each tensor-parallel collective add to it.
  double layer_launch_us = 0;
  double experts_launch_us = 0;
  double call_launch_us = 0;
  /// What each member of its group adds to a collective's launch, if Gpu::has_slow_calls. That is
  /// for 8 members among 64 GPUs, and grows with the product of the two to the power given here.
  double slow_call_us = 0;
  double slow_call_growth = 0;
  /// The host's time to slice one layer for each data-parallel rank, if it gathers slice by slice.
  double slice_launch_us = 0;
  /// What every collective takes beyond its transfer, mostly in waiting for its slowest member.
  double collective_us = 0;
  /// How sharply a micro-batch's time turns from the GPU's to the host's, as the power of a norm.
  /// The turn is gradual because the host is ahead in some parts of a layer and behind in others.
  double launch_sharpness = 8;
  /// How long the GPU idles in a layer with experts, while the host reads the router's counts.
  double routing_stall_us = 0;

  double step_us = 0;  ///< spent once in a step, on data, clipping and logging
  /// The speeds of its kernels, as multiples of the GPU's figures.
  double matmul_speed = 1;
  double attention_speed = 1;
  /// Its memory traffic, as multiples of what fully fused kernels would need.
  double elementwise_traffic = 1;
  double routing_traffic = 1;
  double loss_traffic = 1;
  double optimizer_traffic = 1;
  /// The fractions of the links' bandwidths that its collectives reach, and the multiple of the
  /// network's latency that they see.
  double nvlink_efficiency = 1;
  double network_efficiency = 1;
  double network_latency = 1;
  /// The network's bandwidth falls with the number of domains in a group, to this power.
  double network_decay = 0;
  /// The fraction of a transfer that still delays the computation that it overlaps.
  double overlap_loss = 0.2;
  /// What the allocator reserves but cannot use, as a fraction of the allocated peak.
  double fragmentation = 0.06;
  /// The fraction of the loss's or the optimizer's large blocks that activations split up between
  /// their uses.
  double block_fragmentation = 0;
  /// How many gathered inputs of each layer the allocator cannot reuse, because NCCL's stream still
  /// holds them.
  double held_buffers = 0;
};

/// The profile of a training framework.
struct Framework {
  /// Decides the rules for layouts, how layers are assigned to stages, and the order of the ranks.
  enum class Kind : std::uint8_t { kMegatron, kTorchtitan, kNanotron };

  std::string name;
  Kind kind = Kind::kMegatron;
  std::vector<Sharding> shardings;
  Recipe recipe;  ///< what the flags that we write ask for
  Overheads overheads;
};

/// Returns the profiles of Megatron, torchtitan and nanotron.
const std::vector<Framework>& frameworks();

/// Returns the profile of NVIDIA's tuned recipes for Megatron, with CUDA graphs and every overlap.
/// It serves to estimate such runs. We write no configs for it.
Framework bridge_profile();

/// Returns the profile with this name, ignoring case. Throws ArgumentError if there is none.
const Framework& framework_named(const std::string& name);

}  // namespace rankmesh::advisor
