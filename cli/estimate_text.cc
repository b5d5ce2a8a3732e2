#include "rankmesh/cli/estimate_text.h"

#include <fmt/format.h>

#include "rankmesh/advisor/parameters.h"
#include "rankmesh/advisor/report.h"
#include "rankmesh/cli/table.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::cli {

std::string describe_request(const advisor::Request& request) {
  const advisor::Workload& workload = request.workload;
  return fmt::format("{:.3g}B parameters on {} {} with {}, {} sequences of {} tokens",
                     advisor::count_parameters(workload.model) / 1e9, request.gpus,
                     workload.gpu.name, workload.framework.name, workload.global_batch,
                     workload.seq_length);
}

std::string describe_layout(const advisor::Layout& layout) {
  std::string text;
  for (const auto& [name, size] : advisor::kLayoutSizes) {
    if (layout.*size > 1 || size == &advisor::Layout::micro_batch)
      text += fmt::format("{} {}, ", detail::replaced(name, '_', "-"), layout.*size);
  }
  return fmt::format("{}recompute {}, sharding {}", text, name_of(layout.recompute),
                     name_of(layout.sharding));
}

void print_breakdown(const advisor::Workload& workload, const advisor::Estimate& estimate) {
  const advisor::Memory& memory = estimate.memory.fullest;
  const auto in_gib = [](double bytes) { return fmt::format("{:7.2f}", bytes / advisor::kGiB); };
  const auto in_seconds = [](double seconds) { return fmt::format("{:8.3f}", seconds); };
  std::vector<Row> rows = {
      {fmt::format("memory of stage {}", estimate.memory.fullest_stage), "    GiB"}};
  for (const auto& [name, part] : advisor::kMemoryParts)
    rows.push_back({detail::replaced(name, '_', " "), in_gib(memory.*part)});
  rows.push_back({"", ""});
  rows.push_back({fmt::format("total, of {}", workload.gpu.memory_gib), in_gib(memory.total())});

  auto row = rows.begin();
  const auto add_time = [&](const std::string& name, const std::string& value) {
    row->insert(row->end(), {"  ", name, value});
    ++row;
  };
  static_assert(advisor::kTimeParts.size() == advisor::kMemoryParts.size() + 1);
  add_time("step time", " seconds");
  for (const auto& [name, part] : advisor::kTimeParts)
    add_time(name, in_seconds(estimate.time.*part));
  add_time("total", in_seconds(estimate.time.total()));
  print_table(rows);

  const double rate = advisor::tokens_per_second(workload, estimate);
  fmt::print("\npeak allocated: {:.2f} GiB; tokens a second: {:.0f}, or {:.0f} for each GPU\n",
             memory.allocated() / advisor::kGiB, rate, rate / estimate.layout.gpus());
}

void print_notes(const advisor::Request& request) {
  for (const std::string& note : request.notes) fmt::print(stderr, "rankmesh: note: {}\n", note);
}

}  // namespace rankmesh::cli
