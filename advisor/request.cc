#include "rankmesh/advisor/request.h"

#include <fmt/format.h>

#include "rankmesh/advisor/measured_links.h"

namespace rankmesh::advisor {
namespace {

Fixed read_fixed(const Settings& options, const Model& model) {
  Fixed fixed;
  for (const auto& [name, size] : kFixedSizes) fixed.*size = options.integer(name);
  if (const auto index =
          options.choice("recompute", {kRecomputeNames.begin(), kRecomputeNames.end()}))
    fixed.recompute = static_cast<Recompute>(*index);
  if (const auto index = options.choice("sharding", {kShardingNames.begin(), kShardingNames.end()}))
    fixed.sharding = static_cast<Sharding>(*index);
  // Models such as DeepSeek-V3, with 61 layers, are designed for uneven stages.
  fixed.uneven_stages = options.boolean("uneven_stages").value_or(model.layers % 4 != 0);
  if (fixed.etp > 1 && !model.experts)
    options.require("etp").refuse("but the model has no experts", "leave it out");
  return fixed;
}

void adapt_to_framework(Request& request) {
  Workload& workload = request.workload;
  Model& model = workload.model;
  if (workload.runs_on(Framework::Kind::kNanotron) && (model.experts || model.latent)) {
    throw ArgumentError(
        "the profile of nanotron has neither experts nor latent attention; choose another "
        "framework");
  }
  if (model.mtp_layers > 0 && !workload.runs_on(Framework::Kind::kMegatron)) {
    model.mtp_layers = 0;
    request.notes.push_back(
        workload.framework.name +
        " does not train the model's multi-token prediction, so it is left out");
  }
  if (workload.runs_on(Framework::Kind::kTorchtitan))
    request.notes.emplace_back(
        "the profile of torchtitan has not been compared with measured runs");
}

}  // namespace

Request read_request(const Settings& options, Model model) {
  const Fixed fixed = read_fixed(options, model);
  Request request{
      .workload = {.model = std::move(model),
                   .gpu = load_gpu(options.require("gpu").text),
                   .framework = framework_named(options.text("framework").value_or("megatron")),
                   .seq_length = options.size("seq_length"),
                   .global_batch = options.size("global_batch")},
      .gpus = options.size("gpus"),
      .fixed = fixed};
  if (request.gpus > kMostGpus)
    options.require("gpus").refuse(fmt::format("but the limit is {}", kMostGpus), "correct it");
  if (const auto report = options.text("cluster"))
    request.notes.push_back(apply_check_report(*report, request.workload.gpu));
  adapt_to_framework(request);
  return request;
}

}  // namespace rankmesh::advisor
