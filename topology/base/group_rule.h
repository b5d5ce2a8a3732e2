#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/ranks.h"

namespace rankmesh::detail {

/// Returns the members of a rank's group, or nothing if the rank is in no such group. It computes
/// that one group only.
using MembersOf = std::function<std::optional<Ranks>(GlobalRank)>;

/// Defines all the groups that share a name, such as every "tp" group. Each level of a list such as
/// `hcp` has a rule of its own.
struct GroupRule {
  std::string name;
  MembersOf members;
  /// The text that completes "NAME is unset, because …" for a rank that is in no such group.
  std::string why_unset;
  /// If set, this group is an alias of the named one, with the same members, handle and
  /// communicator.
  std::optional<std::string> same_as;
  /// A check that passes for these ranks and their nodes passes for all ranks, so it need not visit
  /// the whole world. Groups that come from a grid repeat periodically, so rank 0 represents them
  /// all.
  Ranks representatives = Ranks::range(0, 1);
  /// The number of ranks that are in such a group. Unset means all of them.
  std::optional<int> covered;
  bool may_differ_in_size = false;
  /// Whether the members are derived from nodes or domains, and so depend on where the ranks run.
  bool follows_placement = false;
};

/// Counts the rule's groups and finds their sizes. It visits the whole world only if the groups may
/// differ in size.
GroupSummary summarize(const GroupRule& rule, int world_size);

/// Calls `visit` once for each of the rule's groups, in the order of their first members.
void for_each_group(const GroupRule& rule, int world_size,
                    const std::function<void(const Ranks&)>& visit);

/// Splits each `parent` group into levels of these `sizes`, whose product must be the parent's
/// size, and returns the groups of one level. A member's position in the parent is written in mixed
/// radix, with the first size fastest. The members of a group at `level` differ only in that digit.
MembersOf split(MembersOf parent, const std::vector<int>& sizes, int level);

/// Returns the rules NAME.0, NAME.1 and so on, one for each level of such a split.
std::vector<GroupRule> split_levels(const std::string& name, const GroupRule& parent,
                                    const std::vector<int>& sizes);

}  // namespace rankmesh::detail
