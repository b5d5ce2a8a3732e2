#include "rankmesh/topology/node_span.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

namespace rankmesh::detail {
namespace {

/// The nodes that speak for all. A mesh may start in the middle of one, so the next counts too.
std::set<int> nodes_to_examine(const GroupRule& rule, const Placement& placement) {
  std::set<int> nodes;
  for (const GlobalRank witness :
       placement.is_blocks() ? rule.witnesses : Ranks::range(0, placement.world_size())) {
    const int node = placement.node_of(witness);
    nodes.insert({node, std::min(node + 1, placement.node_count() - 1)});
  }
  return nodes;
}

}  // namespace

std::optional<std::string> find_crossing(const GroupRule& rule, const Placement& placement) {
  if (placement.node_count() == 1) return std::nullopt;
  std::set<GlobalRank> firsts;
  for (const int node : nodes_to_examine(rule, placement)) {
    for (const GlobalRank rank : placement.ranks_on(node)) {
      const Ranks members = rule.members(rank).value_or(Ranks());
      if (members.empty() || !firsts.insert(members[0]).second) continue;
      const auto stray = std::ranges::find_if(
          members, [&](GlobalRank other) { return placement.node_of(other) != node; });
      if (stray == members.end()) continue;
      return fmt::format("the group {} has rank {} on node {} and rank {} on node {}",
                         members.to_string(), rank.value(), node, (*stray).value(),
                         placement.node_of(*stray));
    }
  }
  return std::nullopt;
}

}  // namespace rankmesh::detail
