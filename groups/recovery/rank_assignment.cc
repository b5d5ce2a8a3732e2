#include "rankmesh/groups/recovery/rank_assignment.h"

#include <algorithm>
#include <ranges>

#include "rankmesh/topology/plan/recovery.h"

namespace rankmesh::detail {

RankAssignment RankAssignment::first(int world_size, int process_count,
                                     std::optional<int> store_host) {
  RankAssignment assignment{.first_size = world_size, .store_host = store_host};
  for (int spare = world_size; spare < process_count; ++spare) assignment.spares.push_back(spare);
  return assignment;
}

std::vector<int> RankAssignment::origins() const {
  std::vector<int> kept = Ranks::range(0, first_size).to_vector();
  std::erase_if(kept, [&](int origin) { return dropped.contains(origin); });
  return kept;
}

std::vector<int> RankAssignment::processes() const {
  std::vector<int> by_rank = origins();
  for (int& process : by_rank) {
    if (const auto found = replaced.find(process); found != replaced.end()) process = found->second;
  }
  return by_rank;
}

std::optional<GlobalRank> RankAssignment::rank_of(int process) const {
  const std::vector<int> by_rank = processes();
  const auto found = std::ranges::find(by_rank, process);
  if (found == by_rank.end()) return std::nullopt;
  return GlobalRank(static_cast<int>(found - by_rank.begin()));
}

std::set<int> RankAssignment::acceptors() const {
  const std::vector<int> by_rank = processes();
  std::set<int> all(by_rank.begin(), by_rank.end());
  all.insert(spares.begin(), spares.end());
  return all;
}

void RankAssignment::validate() const {
  const auto is_origin = [&](int origin) { return origin >= 0 && origin < first_size; };
  if (first_size > kMaxWorldSize || world_size() < 1 || !std::ranges::all_of(dropped, is_origin) ||
      !std::ranges::all_of(std::views::keys(replaced), is_origin))
    throw MalformedMessage("its rank assignment holds impossible ranks");
}

Plan JobConfig::plan_of(const RankAssignment& assignment) const {
  const Plan plan(spec, placement_of(first));
  return assignment.dropped.empty() ? plan : plan_among(plan, Ranks(assignment.origins()));
}

Placement JobConfig::placement_of(const RankAssignment& assignment) const {
  const bool ranks_are_processes = first.spares.empty() && assignment.dropped.empty();
  return ranks_are_processes ? sites : sites.among(Ranks(assignment.processes()));
}

}  // namespace rankmesh::detail
