#include "rankmesh/advisor/memory.h"

#include <algorithm>

#include "rankmesh/advisor/activations.h"
#include "rankmesh/advisor/parameters.h"

namespace rankmesh::advisor {
namespace {

constexpr double kContextBytes = 0.75 * kGiB;
constexpr double kCommunicatorBytes = 0.5 * kGiB;
/// cuBLAS has 32 MiB for the forward thread, and as much for the backward one.
constexpr double kWorkspaceBytes = kGiB / 16;
/// Later activations fill the gaps in held buffers, so the waste stays below this fraction of them.
constexpr double kMostHeld = 0.7;

/// Counts the communicators that carry tensors, and one for the job's small reductions.
int count_communicators(const Layout& layout) {
  int count = 0;
  for (const int size : {layout.gpus(), layout.tp, layout.cp, layout.pp, layout.dp * layout.cp})
    count += size > 1 ? 1 : 0;
  if (layout.ep > 1) count += 1 + (layout.etp > 1 ? 1 : 0) + (layout.edp() > 1 ? 1 : 0);
  return count;
}

class MemoryModel {
 public:
  MemoryModel(const Workload& workload, const Layout& layout, const Pipeline& pipeline)
      : workload_(workload),
        layout_(layout),
        pipeline_(pipeline),
        weights_(workload, layout),
        dense_(layer_activations(workload, layout, false)),
        expert_(workload.model.experts ? layer_activations(workload, layout, true) : dense_),
        own_hidden_(2 * workload.own_tokens(layout) * workload.model.hidden),
        gathered_hidden_(2 * workload.tokens(layout) * workload.model.hidden),
        micro_batches_(workload.micro_batches(layout)),
        nccl_(kCommunicatorBytes * count_communicators(layout)) {}

  [[nodiscard]] Memory of_stage(int stage) const {
    const Blocks& blocks = pipeline_.stages()[stage];
    const Parameters parameters = weights_.of(blocks);
    Memory memory = state(parameters);
    memory.activations = kept_activations(stage);
    memory.temporary = lasting_buffers(blocks) + backward_peak(blocks, memory.activations);

    const Overheads& overheads = workload_.framework.overheads;
    const double loss = blocks.heads * workload_.tokens(layout_) * weights_.vocab *
                        workload_.framework.recipe.bytes_per_logit;
    const double step = optimizer_peak(parameters);
    memory.fragmentation =
        overheads.block_fragmentation * std::min(std::max(loss, step), memory.activations);
    // Buffers pile up only while the host runs ahead of the GPU, which a pipeline's transfers stop.
    if (layout_.tp > 1 && layout_.pp == 1 && micro_batches_ > 1) {
      memory.fragmentation += std::min(overheads.held_buffers * gathered_hidden_ * blocks.layers(),
                                       kMostHeld * memory.activations);
    }
    if (step > memory.activations + memory.temporary) {
      memory.activations = 0;
      memory.temporary = step;
    }
    memory.fragmentation += overheads.fragmentation * memory.allocated();
    memory.nccl = nccl_;
    memory.context = kContextBytes;
    return memory;
  }

 private:
  /// Weights are in bf16. Adam has two moments and a copy of the weights, all
  /// in fp32.
  [[nodiscard]] Memory state(const Parameters& parameters) const {
    const double all = parameters.total();
    const double shard = layout_.sharding == Sharding::kNone ? all : parameters.shard(layout_);
    if (workload_.runs_on(Framework::Kind::kTorchtitan)) {
      // The shards are in fp32. A pipeline keeps whole weights and gradients throughout the step.
      const double whole = layout_.pp > 1 ? all : 0;
      return {(4 * shard) + (2 * whole), 4 * (shard + whole), 8 * shard};
    }
    const double gradient = workload_.framework.recipe.bytes_per_gradient;
    if (layout_.sharding == Sharding::kFsdp) return {2 * shard, gradient * shard, 12 * shard};
    // Without ZeRO, nanotron uses torch's DDP, which has bf16 buckets of its own.
    const bool has_buckets = workload_.runs_on(Framework::Kind::kNanotron) && layout_.dp > 1 &&
                             layout_.sharding == Sharding::kNone;
    return {2 * all, (gradient + (has_buckets ? 2 : 0)) * all, 12 * shard};
  }

  /// A stage holds one forward pass more than it runs to warm up. An interleaved schedule runs pp
  /// micro-batches through a chunk before it turns to the next.
  [[nodiscard]] double kept_activations(int stage) const {
    const int pp = layout_.pp;
    const int later = pp - stage - 1;
    const int passes = 1 + (layout_.vpp == 1 ? later : (2 * later) + ((layout_.vpp - 1) * pp));
    const int rounds = passes / (pp * layout_.vpp);
    const int rest = passes % (pp * layout_.vpp);
    double bytes = 0;
    for (int chunk = 0; chunk < layout_.vpp; ++chunk) {
      const Blocks& blocks = pipeline_.chunks()[(chunk * pp) + stage];
      const int copies = (rounds * pp) + std::clamp(rest - (chunk * pp), 0, pp);
      bytes += std::min(copies, micro_batches_) *
               ((blocks.dense_layers * dense_.kept) + (blocks.expert_layers * expert_.kept));
    }
    return bytes;
  }

  /// Returns the buffers that are held throughout the forward and backward passes.
  [[nodiscard]] double lasting_buffers(const Blocks& blocks) const {
    const Recipe& recipe = workload_.framework.recipe;
    double bytes = kWorkspaceBytes + (layout_.pp > 1 ? own_hidden_ : 0);
    if (blocks.expert_layers > 0) bytes += dispatched_bytes(workload_, layout_);
    if (recipe.fused_accumulation && blocks.layers() > 0) {
      // Transformer Engine hands autograd a placeholder gradient, and keeps one of each shape.
      bytes += 2 * weights_.attention;
      if (blocks.dense_layers > 0) bytes += 2 * weights_.dense_mlp;
      if (blocks.expert_layers > 0) bytes += 2 * (weights_.shared_experts + weights_.one_expert);
    }
    if (layout_.sharding == Sharding::kFsdp) {
      // Two blocks are gathered at a time, while the fp32 gradients of another are reduced.
      const Blocks layer{.dense_layers = blocks.expert_layers > 0 ? 0 : 1,
                         .expert_layers = blocks.expert_layers > 0 ? 1 : 0};
      bytes += 8 * std::max(weights_.of(layer).total(), weights_.embedding);
    } else if (recipe.precision != Precision::kBf16) {
      bytes += weights_.of({blocks.dense_layers, blocks.expert_layers}).total();
    }
    return bytes;
  }

  /// Returns the most that the backward pass adds to the `kept` activations.
  [[nodiscard]] double backward_peak(const Blocks& blocks, double kept) const {
    double peak = std::max(blocks.dense_layers > 0 ? dense_.working : 0,
                           blocks.expert_layers > 0 ? expert_.working : 0);
    if (blocks.heads > 0) peak = std::max(peak, head_peak(blocks.heads));
    // By its end, it has freed one micro-batch and made gradients for the embedding. nanotron has
    // by then the bf16 gradients of all weights, which it accumulates afterwards.
    const double one_pass =
        ((blocks.dense_layers * dense_.kept) + (blocks.expert_layers * expert_.kept)) / layout_.vpp;
    const double gradients = workload_.runs_on(Framework::Kind::kNanotron)
                                 ? weights_.of(blocks).total()
                                 : blocks.embeddings * weights_.embedding;
    return std::max(peak, (2 * gradients) - std::min(one_pass, kept));
  }

  /// The peak is either in the loss, or in the head's backward pass, which holds the gradients of
  /// the logits, of its weight and of its input.
  [[nodiscard]] double head_peak(int heads) const {
    const Recipe& recipe = workload_.framework.recipe;
    const double logits = workload_.tokens(layout_) * weights_.vocab;
    const double gathered = own_hidden_ < gathered_hidden_ ? 2 * gathered_hidden_ : 0;
    const double backward = (2 * logits) + (2 * weights_.embedding) + own_hidden_ + gathered;
    const double waiting = (heads - 1) * logits * std::min(recipe.bytes_per_logit, 4);
    return (2 * own_hidden_) + waiting + std::max(recipe.bytes_per_logit * logits, backward);
  }

  /// nanotron's ZeRO gathers the new weights through two flat copies of them.
  [[nodiscard]] double optimizer_peak(const Parameters& parameters) const {
    const bool gathers = workload_.runs_on(Framework::Kind::kNanotron) && layout_.dp > 1 &&
                         layout_.sharding == Sharding::kOptimizer;
    return gathers ? (4 * parameters.total()) + (2 * parameters.shard(layout_)) : 0;
  }

  const Workload& workload_;
  const Layout& layout_;
  const Pipeline& pipeline_;
  LocalWeights weights_;
  LayerActivations dense_;
  LayerActivations expert_;
  double own_hidden_;       // the bytes of a layer's input
  double gathered_hidden_;  // the same, without sequence parallelism
  int micro_batches_;
  double nccl_;
};

}  // namespace

PipelineMemory predict_memory(const Workload& workload, const Layout& layout,
                              const Pipeline& pipeline) {
  const MemoryModel model(workload, layout, pipeline);
  PipelineMemory result;
  for (int stage = 0; stage < layout.pp; ++stage) {
    const Memory memory = model.of_stage(stage);
    if (stage == 0) result.first_allocated = memory.allocated();
    result.last_allocated = memory.allocated();
    if (memory.total() <= result.fullest.total()) continue;
    result.fullest = memory;
    result.fullest_stage = stage;
  }
  return result;
}

}  // namespace rankmesh::advisor
