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
          .recipe = {.bytes_per_logit = 6, .overlap_dp = true,
                     .selection = {.dense_mlp = true,
                                   .expert_activation = true,
                                   .latent_projection = true}},
          .overheads = {.layer_launch_us = 3000,
                        .experts_launch_us = 3000,
                        .call_launch_us = 120,
                        .step_us = 10000,
                        .elementwise_traffic = 1.5,
                        .routing_traffic = 2,
                        .optimizer_traffic = 1.5,
                        .nvlink_efficiency = 0.8,
                        .network_efficiency = 0.8}};
}

Framework nanotron_profile() {
  return {.name = "nanotron",
          .kind = Framework::Kind::kNanotron,
          .shardings = {Sharding::kOptimizer, Sharding::kNone},
          .recipe = {.fused_activation = false,
                     .fused_accumulation = false,
                     .bytes_per_logit = 10,
                     .overlap_dp = true},
          .overheads = {.layer_launch_us = 2500,
                        .call_launch_us = 180,
                        .slow_call_us = 270,
                        .step_us = 20000,
                        .attention_speed = 0.57,
                        .elementwise_traffic = 1.7,
                        .optimizer_traffic = 2,
                        .nvlink_efficiency = 0.7,
                        .network_efficiency = 0.5,
                        .network_latency = 4,
                        .held_buffers = 2}};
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
  bridge.recipe.bytes_per_gradient = 2;
  bridge.overheads = {.layer_launch_us = 1000,
                      .experts_launch_us = 2000,
                      .call_launch_us = 50,
                      .step_us = 10000,
                      .matmul_speed = 1.1,
                      .elementwise_traffic = 1.2,
                      .routing_traffic = 1,
                      .optimizer_traffic = 1.5,
                      .nvlink_efficiency = 0.8,
                      .network_efficiency = 0.8};
  return bridge;
}

const std::vector<Framework>& frameworks() {
  static const std::vector<Framework> kProfiles = {megatron_profile(),
                                                   torchtitan_profile(), nanotron_profile()};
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
