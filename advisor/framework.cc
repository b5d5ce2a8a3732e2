#include "rankmesh/advisor/framework.h"

#include <fmt/format.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/error.h"

namespace rankmesh::advisor {
namespace {

Framework megatron_profile() {
  return {.name = "megatron",
          .kind = Framework::Kind::kMegatron,
          .shardings = {Sharding::kOptimizer, Sharding::kNone, Sharding::kFsdp},
          .recipe = {.bytes_per_logit = 6,
                     .overlap_dp = true,
                     .selection = {.dense_mlp = true,
                                   .expert_activation = true,
                                   .latent_projection = true}},
          .overheads = {.layer_launch_us = 3950,
                        .experts_launch_us = 4220,
                        .call_launch_us = 90.2,
                        .collective_us = 67.2,
                        .routing_stall_us = 1890,
                        .step_us = 10500,
                        .elementwise_traffic = 2.41,
                        .routing_traffic = 2.26,
                        .optimizer_traffic = 1.64,
                        .nvlink_efficiency = 0.686,
                        .network_efficiency = 0.999}};
}

Framework nanotron_profile() {
  return {.name = "nanotron",
          .kind = Framework::Kind::kNanotron,
          .shardings = {Sharding::kOptimizer, Sharding::kNone},
          .recipe = {.fused_activation = false,
                     .fused_accumulation = false,
                     .bytes_per_logit = 10,
                     .overlap_dp = true},
          .overheads = {.layer_launch_us = 2980,
                        .call_launch_us = 140,
                        .slow_call_us = 206,
                        .slow_call_growth = 0.0512,
                        .slice_launch_us = 37.7,
                        .collective_us = 35.7,
                        .launch_sharpness = 17.5,
                        .step_us = 28500,
                        .matmul_speed = 0.943,
                        .attention_speed = 0.57,
                        .elementwise_traffic = 2.48,
                        .loss_traffic = 1.15,
                        .optimizer_traffic = 2.52,
                        .nvlink_efficiency = 0.868,
                        .network_efficiency = 0.766,
                        .network_latency = 4.29,
                        .network_decay = 0.089,
                        .overlap_loss = 0.622,
                        .fragmentation = 0.0995,
                        .block_fragmentation = 0.566,
                        .held_buffers = 2.19}};
}

// No measured run of torchtitan was available. It runs eager PyTorch, so it takes nanotron's
// figures for the host and the kernels, and Megatron's for the links.
Framework torchtitan_profile() {
  Overheads overheads = nanotron_profile().overheads;
  const Overheads links = megatron_profile().overheads;
  overheads.experts_launch_us = links.experts_launch_us;
  overheads.routing_stall_us = links.routing_stall_us;
  overheads.routing_traffic = links.routing_traffic;
  overheads.network_efficiency = links.network_efficiency;
  overheads.network_latency = links.network_latency;
  overheads.network_decay = links.network_decay;
  overheads.overlap_loss = links.overlap_loss;
  overheads.held_buffers = 0;
  overheads.slice_launch_us = 0;
  return {.name = "torchtitan",
          .kind = Framework::Kind::kTorchtitan,
          .shardings = {Sharding::kFsdp},
          .recipe = {.fused_activation = false,
                     .fused_accumulation = false,
                     .bytes_per_logit = 12,
                     .overlap_dp = true,
                     .selection = {.every_second_layer = true}},
          .overheads = overheads};
}

}  // namespace

Framework bridge_profile() {
  Framework bridge = megatron_profile();
  bridge.name = "megatron-bridge";
  bridge.recipe.overlap_tp = true;
  bridge.recipe.overlap_ep = true;
  bridge.recipe.dispatch_by_domain = true;
  bridge.recipe.bytes_per_gradient = 2;
  bridge.overheads = {.layer_launch_us = 3900,
                      .experts_launch_us = 5050,
                      .call_launch_us = 690,
                      .step_us = 10000,
                      .matmul_speed = 1.19,
                      .elementwise_traffic = 1.23,
                      .routing_traffic = 5.57,
                      .optimizer_traffic = 1.5,
                      .nvlink_efficiency = 0.8,
                      .network_efficiency = 0.575,
                      .overlap_loss = 0.259};
  return bridge;
}

const std::vector<Framework>& frameworks() {
  static const std::vector<Framework> kProfiles = {megatron_profile(), torchtitan_profile(),
                                                   nanotron_profile()};
  return kProfiles;
}

const Framework& framework_named(const std::string& name) {
  for (const Framework& framework : frameworks()) {
    if (detail::normalize(framework.name) == detail::normalize(name)) return framework;
  }
  throw ArgumentError(fmt::format("there is no profile of the framework {}; {}",
                                  detail::quote(name),
                                  detail::suggest(name, detail::names_of(frameworks()))));
}

}  // namespace rankmesh::advisor
