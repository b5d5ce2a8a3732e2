#include "rankmesh/cli/advice_page.h"

#include <iterator>

#include <fmt/format.h>

#include "rankmesh/advisor/report.h"
#include "rankmesh/cli/advice_page_template.h"
#include "rankmesh/cli/estimate_text.h"
#include "rankmesh/cli/output_file.h"

namespace rankmesh::cli {
namespace {

template <typename Parts>
std::vector<std::string> part_names(const Parts& parts) {
  std::vector<std::string> names;
  for (const auto& [name, member] : parts) names.emplace_back(name);
  return names;
}

/// There may be 100,000 candidates, so each is a short array of numbers: the sizes, the indices of
/// the recomputation and the sharding, the parts of the memory, and the parts of the time.
std::string candidates_in_json(const advisor::Candidates& candidates) {
  std::string text;
  const auto out = std::back_inserter(text);
  for (const advisor::Estimate& estimate : candidates.estimates) {
    text += text.empty() ? "[" : ",\n[";
    const advisor::Layout& layout = estimate.layout;
    for (const auto& [name, size] : advisor::kLayoutSizes) fmt::format_to(out, "{},", layout.*size);
    fmt::format_to(out, "{},{}", static_cast<int>(layout.recompute),
                   static_cast<int>(layout.sharding));
    for (const auto& [name, part] : advisor::kMemoryParts)
      fmt::format_to(out, ",{:.5g}", estimate.memory.fullest.*part / advisor::kGiB);
    for (const auto& [name, part] : advisor::kTimeParts)
      fmt::format_to(out, ",{:.5g}", estimate.time.*part);
    text += ']';
  }
  return text;
}

}  // namespace

void write_advice_page(const advisor::Request& request, const advisor::Candidates& candidates,
                       int selected, const std::filesystem::path& file) {
  const advisor::Workload& workload = request.workload;
  std::vector<std::string> reasons;
  for (const advisor::Rejection& rejection : candidates.rejections)
    reasons.push_back(rejection.reason);
  const nlohmann::ordered_json job = {
      {"title", describe_request(request)},
      {"notes", request.notes},
      {"rejected", reasons},
      {"limit", workload.gpu.memory_gib},
      {"tokens", static_cast<double>(workload.global_batch) * workload.seq_length},
      {"fitting", candidates.fitting},
      {"selected", candidates.fitting > 0 ? selected : 0},
      {"sizes", part_names(advisor::kLayoutSizes)},
      {"recompute", advisor::kRecomputeNames},
      {"sharding", advisor::kShardingNames},
      {"memory", part_names(advisor::kMemoryParts)},
      {"time", part_names(advisor::kTimeParts)}};
  write_page_with_data(file, kAdviceBeforeData,
                       fmt::format(R"({{"job": {}, "rows": [{}]}})", advisor::to_text(job),
                                   candidates_in_json(candidates)),
                       kAdviceAfterData);
}

}  // namespace rankmesh::cli
