#include "rankmesh/topology/base/group_rule.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace rankmesh::detail {

GroupSummary summarize(const GroupRule& rule, int world_size) {
  GroupSummary summary;
  if (rule.may_differ_in_size) {
    for_each_group(rule, world_size, [&](const Ranks& members) {
      if (summary.count++ == 0) summary = {1, members.size(), members.size(), members};
      summary.smallest = std::min(summary.smallest, members.size());
      summary.largest = std::max(summary.largest, members.size());
    });
    return summary;
  }
  for (const GlobalRank representative : rule.covered == 0 ? Ranks() : rule.representatives) {
    if (const auto members = rule.members(representative)) {
      return {rule.covered.value_or(world_size) / members->size(), members->size(), members->size(),
              *members};
    }
  }
  return summary;
}

void for_each_group(const GroupRule& rule, int world_size,
                    const std::function<void(const Ranks&)>& visit) {
  std::vector<bool> seen(world_size);
  for (const GlobalRank rank : Ranks::range(0, rule.covered == 0 ? 0 : world_size)) {
    if (seen[rank.value()]) continue;
    const std::optional<Ranks> members = rule.members(rank);
    if (!members || (*members)[0] != rank) continue;
    for (const GlobalRank member : *members) seen[member.value()] = true;
    visit(*members);
  }
}

MembersOf split(MembersOf parent, const std::vector<int>& sizes, int level) {
  const int size = sizes[level];
  const int stride = std::accumulate(sizes.begin(), sizes.begin() + level, 1, std::multiplies());
  return [parent = std::move(parent), size, stride](GlobalRank rank) -> std::optional<Ranks> {
    const std::optional<Ranks> whole = parent(rank);
    if (!whole) return std::nullopt;
    const int position = whole->index_of(rank).value();
    const int first = position - (position / stride % size * stride);
    return whole->select(Ranks::range(first, size, stride));
  };
}

std::vector<GroupRule> split_levels(const std::string& name, const GroupRule& parent,
                                    const std::vector<int>& sizes) {
  std::vector<GroupRule> levels;
  for (int level = 0; level < std::ssize(sizes); ++level) {
    levels.push_back({.name = name + "." + std::to_string(level),
                      .members = split(parent.members, sizes, level),
                      .why_unset = parent.why_unset,
                      .representatives = parent.representatives,
                      .covered = parent.covered,
                      .follows_placement = parent.follows_placement});
  }
  return levels;
}

}  // namespace rankmesh::detail
