#include "rankmesh/topology/plan/builtin_groups.h"

#include <algorithm>

#include "rankmesh/topology/spec/group_names.h"

namespace rankmesh::detail {
namespace {

/// Returns two rules, named after `boundary`: the ranks of one node or domain, and the ranks that
/// have the same local rank in each of them.
std::vector<GroupRule> groups_of_parts(Boundary boundary, const Partition& all,
                                       const Ranks& ranks) {
  const Partition parts = all.slice(ranks[0].value(), ranks.size());
  const auto own = [ranks](GlobalRank rank) { return GlobalRank(ranks.index_of(rank).value()); };
  const auto inside = [=](GlobalRank rank) {
    return ranks.select(parts.members(parts.of(own(rank))));
  };
  const auto across = [=](GlobalRank rank) {
    return ranks.select(parts.with_local_rank(parts.local_rank(own(rank))));
  };
  const std::string name = name_of(boundary);
  std::vector<GroupRule> rules = {{name, inside}, {"cross_" + name, across}};
  for (GroupRule& rule : rules) {
    rule.may_differ_in_size = !parts.is_blocks() || ranks.size() % parts.members(0).size() != 0;
    rule.follows_placement = true;
  }
  return rules;
}

}  // namespace

std::vector<GroupRule> builtin_groups(const Ranks& ranks, std::vector<GroupRule> rules,
                                      const Placement& placement) {
  rules.insert(rules.begin(), {"world", [ranks](GlobalRank) { return ranks; }});
  for (const Boundary boundary : kBoundaries) {
    if (const std::optional<Partition>& parts = placement.parts(boundary))
      std::ranges::move(groups_of_parts(boundary, *parts, ranks), std::back_inserter(rules));
  }
  if (placement.domains && !placement.has_own_domains()) {
    std::ranges::find(rules, "domain", &GroupRule::name)->same_as = "node";
    std::ranges::find(rules, "cross_domain", &GroupRule::name)->same_as = "cross_node";
  }
  return rules;
}

std::optional<std::string> problem_with_group_name(const std::string& name, const Mesh* mesh) {
  const bool is_kept = mesh == nullptr || mesh->is_megatrons()
                           ? is_builtin_group(name)
                           : name == "world" || boundary_of_group(name) == Boundary::kNode;
  if (is_kept) return "that is a built-in group, whose members cannot be changed";
  return problem_with_name(name);
}

}  // namespace rankmesh::detail
