#include "rankmesh/advisor/report.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/advisor/accuracy.h"
#include "rankmesh/advisor/launch_config.h"
#include "rankmesh/advisor/parameters.h"
#include "rankmesh/advisor/remedies.h"

namespace rankmesh::advisor {
namespace {

using Json = nlohmann::ordered_json;

Json layout_to_json(const Layout& layout) {
  Json json;
  for (const auto& [name, size] : kLayoutSizes) json[name] = layout.*size;
  json["recompute"] = name_of(layout.recompute);
  json["sharding"] = name_of(layout.sharding);
  return json;
}

Json figures_to_json(const Workload& workload, const Estimate& estimate) {
  const Memory& memory = estimate.memory.fullest;
  Json json = {{"fits", estimate.fits},
               {"peak_allocated_gib", memory.allocated() / kGiB},
               {"step_s", estimate.time.total()},
               {"tokens_per_s", tokens_per_second(workload, estimate)},
               {"total_gib", memory.total() / kGiB},
               {"fullest_stage", estimate.memory.fullest_stage}};
  for (const auto& [name, part] : kMemoryParts) json["memory_gib"][name] = memory.*part / kGiB;
  for (const auto& [name, part] : kTimeParts) json["time_s"][name] = estimate.time.*part;
  return json;
}

}  // namespace

Json to_json(const Workload& workload, const Estimate& estimate) {
  Json json = layout_to_json(estimate.layout);
  json.update(figures_to_json(workload, estimate));
  return json;
}

std::string describe_shortage(const Workload& workload, const Estimate& estimate) {
  return fmt::format("needs {:.2f} GiB on stage {}, and the GPU has {:.2f}",
                     estimate.memory.fullest.total() / kGiB, estimate.memory.fullest_stage,
                     workload.gpu.memory_gib);
}

std::vector<Rejection> all_rejections(const Request& request, const Candidates& candidates) {
  std::vector<Rejection> rejections = candidates.rejections;
  if (const auto count = std::ssize(candidates.estimates) - candidates.fitting; count > 0) {
    const Estimate& smallest = candidates.estimates[candidates.fitting];
    rejections.push_back({"memory", count, smallest.layout,
                          "out of memory: it " + describe_shortage(request.workload, smallest)});
  }
  return rejections;
}

Json advice_to_json(const Request& request, const Candidates& candidates, int top) {
  const Workload& workload = request.workload;
  Json layouts = Json::array();
  for (int index = 0; index < std::min(top, candidates.fitting); ++index) {
    const Estimate& estimate = candidates.estimates[index];
    Json& json = layouts.emplace_back(to_json(workload, estimate));
    json["spec"] = spec_of(workload, estimate.layout);
    json["flags"] = flags_of(workload, estimate.layout);
  }
  Json rejected = Json::array();
  for (const auto& [rule, count, example, reason] : all_rejections(request, candidates)) {
    rejected.push_back({{"rule", rule},
                        {"count", count},
                        {"example", count > 0 ? layout_to_json(example) : Json()},
                        {"reason", reason}});
  }
  return {
      {"framework", workload.framework.name},
      {"gpu", workload.gpu.name},
      {"gpus", request.gpus},
      {"gpu_memory_gib", workload.gpu.memory_gib},
      {"parameters", count_parameters(workload.model)},
      {"accepted", candidates.estimates.size()},
      {"fitting", candidates.fitting},
      {"layouts", std::move(layouts)},
      {"rejected", std::move(rejected)},
      {"would_fit", candidates.fitting > 0 ? std::vector<std::string>() : find_remedies(request)},
      {"notes", request.notes}};
}

Json run_to_json(const Run& run, const Estimate& estimate) {
  Json json = {{"run", run.name}};
  json.update(figures_to_json(run.workload, estimate));
  json["first_stage_allocated_gib"] = estimate.memory.first_allocated / kGiB;
  json["last_stage_allocated_gib"] = estimate.memory.last_allocated / kGiB;
  json["assumed"] = run.assumed;
  if (const auto error = memory_error(run.outcome, estimate)) json["memory_error"] = *error;
  if (const auto error = step_error(run.outcome, estimate)) json["step_error"] = *error;
  return json;
}

}  // namespace rankmesh::advisor
