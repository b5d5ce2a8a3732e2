#include "rankmesh/topology/placement/crossing.h"

#include <algorithm>
#include <set>

#include <fmt/format.h>

namespace rankmesh::detail {
namespace {

/// Returns the parts that represent all others. A mesh may begin in the middle of a part, so the
/// following part is included too.
std::set<int> parts_to_examine(const GroupRule& rule, const Partition& parts) {
  const bool repeats = parts.is_blocks() && !rule.follows_placement;
  std::set<int> found;
  for (const GlobalRank representative :
       repeats ? rule.representatives : Ranks::range(0, parts.world_size()))
    found.insert(
        {parts.of(representative), std::min(parts.of(representative) + 1, parts.count() - 1)});
  return found;
}

std::string describe_location(const Placement& placement, Boundary boundary, GlobalRank rank) {
  std::string text = fmt::format("rank {}", rank.value());
  if (const auto& nodes = placement.nodes)
    text += " on " + describe_part(placement, Boundary::kNode, nodes->of(rank));
  if (boundary == Boundary::kDomain)
    text += " in " + describe_part(placement, boundary, placement.domains.value().of(rank));
  return text;
}

}  // namespace

std::string describe_part(const Placement& placement, Boundary boundary, int part) {
  const std::string name = placement.parts(boundary).value().name(part);
  return fmt::format("{} {}{}", name_of(boundary), part, name.empty() ? "" : " (" + name + ")");
}

std::string unknown_domains_hint(const Placement& placement, Boundary boundary) {
  if (boundary == Boundary::kNode || placement.has_own_domains()) return "";
  return ". Here each node is its own domain, unless RANKMESH_DOMAIN is set";
}

std::optional<std::string> find_crossing(const Ranks& members, const Placement& placement,
                                         Boundary boundary) {
  const std::optional<Partition>& parts = placement.parts(boundary);
  if (!parts) return std::nullopt;
  const int home = parts->of(members[0]);
  const auto stray =
      std::ranges::find_if(members, [&](GlobalRank other) { return parts->of(other) != home; });
  if (stray == members.end()) return std::nullopt;
  return fmt::format("the group {} has {} and {}", members.to_string(),
                     describe_location(placement, boundary, members[0]),
                     describe_location(placement, boundary, *stray));
}

std::optional<std::string> find_crossing(const GroupRule& rule, const Placement& placement,
                                         Boundary boundary) {
  const std::optional<Partition>& parts = placement.parts(boundary);
  if (!parts || parts->count() == 1) return std::nullopt;
  for (const int part : parts_to_examine(rule, *parts)) {
    const Ranks here = parts->members(part);
    std::vector<bool> seen(here.size());
    for (int index = 0; index < here.size(); ++index) {
      const std::optional<Ranks> members = seen[index] ? std::nullopt : rule.members(here[index]);
      if (!members) continue;
      if (auto crossing = find_crossing(*members, placement, boundary)) return crossing;
      for (const GlobalRank member : *members) seen[here.index_of(member).value()] = true;
    }
  }
  return std::nullopt;
}

}  // namespace rankmesh::detail
