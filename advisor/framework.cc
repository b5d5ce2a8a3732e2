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
          .overheads = {.layer_launch_us = 2850,
                        .experts_launch_us = 4460,
                        .call_launch_us = 81.3,
                        .collective_us = 29.4,
                        .launch_stall = 0.302,
                        .step_us = 10800,
                        .elementwise_traffic = 2.14,
                        .routing_traffic = 2.87,
                        .optimizer_traffic = 1.66,
                        .nvlink_efficiency = 0.732,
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
          .overheads = {.layer_launch_us = 2820,
                        .call_launch_us = 157,
                        .slow_call_us = 213,
                        .slow_call_growth = 0.0898,
                        .slice_launch_us = 43.8,
                        .collective_us = 62.7,
                        .step_us = 23900,
                        .matmul_speed = 0.931,
                        .attention_speed = 0.57,
                        .elementwise_traffic = 0.906,
                        .optimizer_traffic = 4.45,
                        .nvlink_efficiency = 0.802,
                        .network_efficiency = 0.714,
                        .network_latency = 4.27,
                        .overlap_loss = 0.436,
                        .fragmentation = 0.109,
                        .loss_fragmentation = 0.561,
                        .held_buffers = 2.12}};
}

// No measured run of torchtitan was available. It runs eager PyTorch, so it takes nanotron's
// figures for the host and the kernels, and Megatron's for the links.
Framework torchtitan_profile() {
  Overheads overheads = nanotron_profile().overheads;
  const Overheads links = megatron_profile().overheads;
  overheads.experts_launch_us = links.experts_launch_us;
  overheads.routing_traffic = links.routing_traffic;
  overheads.network_efficiency = links.network_efficiency;
  overheads.network_latency = links.network_latency;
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
  bridge.overheads = {.layer_launch_us = 4320,
                      .experts_launch_us = 4830,
                      .call_launch_us = 697,
                      .step_us = 10000,
                      .matmul_speed = 1.21,
                      .elementwise_traffic = 1.17,
                      .routing_traffic = 5.52,
                      .optimizer_traffic = 1.5,
                      .nvlink_efficiency = 0.79,
                      .network_efficiency = 0.593,
                      .overlap_loss = 0.298};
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
