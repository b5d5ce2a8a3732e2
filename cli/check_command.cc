#include "rankmesh/cli/check_command.h"

#include <chrono>
#include <map>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "rankmesh/cli/table.h"
#include "rankmesh/cli/verify.h"
#include "rankmesh/groups/process_group_collection.h"

namespace rankmesh::cli {
namespace {

/// What went wrong on one rank, by the name of the group or shadow.
using Faults = std::map<std::string, std::string>;

Faults verify_all(const ProcessGroupCollection& pgs) {
  Faults faults;
  for (const std::string& name : pgs.plan().group_names()) {
    const std::optional<Ranks> members = pgs.plan().group_of(name, pgs.rank());
    if (!members) continue;
    for (const Group& group : {pgs[name], pgs[name].cpu()}) {
      // Links are made pair by pair, so they are tried where jobs use them.
      const bool with_links = name == "pp" || name == "cp";
      if (auto fault = verify(group, members->to_vector(), pgs.rank(), with_links))
        faults[group.name()] = *fault;
    }
  }
  return faults;
}

std::string verdict(const std::vector<Faults>& by_rank, const std::string& name) {
  for (std::size_t rank = 0; rank < by_rank.size(); ++rank) {
    if (const auto fault = by_rank[rank].find(name); fault != by_rank[rank].end()) {
      return fmt::format("FAILED: {} on rank {}", fault->second, rank);
    }
  }
  return "ok";
}

/// Returns how many groups there are.
int print_results(const ProcessGroupCollection& pgs, const std::vector<Faults>& by_rank) {
  const Plan& plan = pgs.plan();
  std::vector<Row> rows = {{"group", "size", "count", "first group",
                            pgs.device().is_cuda() ? "nccl" : "gloo", "shadow"}};
  int groups = 0;
  for (const std::string& name : plan.group_names()) {
    const GroupSummary summary = plan.summary(name);
    if (summary.count == 0) continue;
    const std::string owner = plan.owner_of(name);
    groups += summary.count;
    Row& row = rows.emplace_back(describe_kind(name, summary));
    row.insert(row.end(), {summary.first.to_string(), verdict(by_rank, owner),
                           verdict(by_rank, owner + ".cpu")});
  }
  fmt::print("{}\n", describe_layout(plan));
  print_table(rows);
  return groups;
}

}  // namespace

bool check_job(const Spec& spec) {
  const auto start = std::chrono::steady_clock::now();
  const ProcessGroupCollection pgs = ProcessGroupCollection::Builder(spec).build();
  const std::vector<Faults> by_rank = pgs.world().cpu().all_gather_object(verify_all(pgs));
  const bool passed = std::ranges::all_of(by_rank, &Faults::empty);
  if (pgs.rank() == GlobalRank(0)) {
    const int groups = print_results(pgs, by_rank);
    const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
    fmt::print("\n{}: {} groups and their shadows on {} in {:.1f} s\n",
               passed ? "verified" : "FAILED", groups, pgs.device().is_cuda() ? "GPUs" : "the CPU",
               took.count());
    std::fflush(stdout);
  }
  return passed;
}

}  // namespace rankmesh::cli
