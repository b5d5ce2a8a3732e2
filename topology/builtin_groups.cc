#include "rankmesh/topology/builtin_groups.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/topology/geometry.h"

namespace rankmesh::detail {
namespace {

/// A part, and a rank's counterparts in the others. Both take their names from `boundary`.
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

std::vector<GroupRule> builtin_groups(const std::shared_ptr<const Mesh>& mesh,
                                      const Placement& placement) {
  std::vector<GroupRule> rules = {{"world", [mesh](GlobalRank) { return mesh->ranks(); }}};
  std::ranges::move(mesh->geometry().groups(mesh), std::back_inserter(rules));
  std::ranges::move(placement_groups(placement, mesh->ranks()), std::back_inserter(rules));
  return rules;
}

std::vector<GroupRule> placement_groups(const Placement& placement, const Ranks& ranks) {
  std::vector<GroupRule> rules;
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

std::optional<Boundary> boundary_of_group(std::string_view name) {
  for (const Boundary boundary : kBoundaries) {
    if (name == name_of(boundary) || name == fmt::format("cross_{}", name_of(boundary)))
      return boundary;
  }
  return std::nullopt;
}

const std::vector<std::string>& builtin_group_names() {
  static const std::vector<std::string> kNames = [] {
    const auto mesh = std::make_shared<const Mesh>(Spec{.mesh = {.hcp = {1}}});
    std::vector<std::string> names;
    for (const GroupRule& rule : builtin_groups(mesh, {.nodes = Partition::blocks(1, 1)})) {
      names.push_back(rule.name.substr(0, rule.name.find('.')));
    }
    return names;
  }();
  return kNames;
}

bool is_builtin_group(const std::string& name) {
  return std::ranges::count(builtin_group_names(), name) > 0;
}

std::optional<std::string> problem_with_name(const std::string& name) {
  constexpr std::size_t kLongestName = 64;
  const auto allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  };
  if (!name.empty() && name.size() <= kLongestName && std::ranges::all_of(name, allowed))
    return std::nullopt;
  return fmt::format("a name is from 1 to {} letters, digits, '_' and '-'", kLongestName);
}

std::optional<std::string> problem_with_group_name(const std::string& name, const Mesh* mesh) {
  const bool is_kept = mesh == nullptr || mesh->is_megatrons()
                           ? is_builtin_group(name)
                           : name == "world" || boundary_of_group(name) == Boundary::kNode;
  if (is_kept) return "that is a built-in group, whose members cannot be changed";
  return problem_with_name(name);
}

}  // namespace rankmesh::detail
