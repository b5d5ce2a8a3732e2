#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/ranks.h"

namespace rankmesh::detail {

/// Gives a rank's group, or nothing if the rank is in none. It looks at no other rank.
using MembersOf = std::function<std::optional<Ranks>(GlobalRank)>;

/// How one kind of group, or one level of a list such as `hcp`, divides the ranks.
struct GroupRule {
  std::string name;
  MembersOf members;
  /// Completes "NAME is unset, because …" for a rank that is in no such group.
  std::string why_unset;
  /// The group that this one is: the same members, handle and communicator.
  std::optional<std::string> same_as;
  /// What holds for these ranks and their nodes holds everywhere, so checks need not visit the
  /// world. Groups cut from a grid repeat with a period, and rank 0 speaks for all of them.
  Ranks representatives = Ranks::range(0, 1);
  /// How many ranks are in such a group, if not all.
  std::optional<int> covered;
  bool may_differ_in_size = false;
  /// Its members are cut from nodes or domains, and change with where the ranks run.
  bool follows_placement = false;
};

/// Counts the groups without visiting the world, unless they may differ in size.
GroupSummary summarize(const GroupRule& rule, int world_size);

/// Visits each group once, in the order of their first members.
void for_each_group(const GroupRule& rule, int world_size,
                    const std::function<void(const Ranks&)>& visit);

/// Level `level` of `parent` split by `sizes`, which multiply to its size: positions are written
/// in mixed radix, first size fastest, and a level joins the members that differ in one digit.
MembersOf split(MembersOf parent, const std::vector<int>& sizes, int level);

/// The rules NAME.0, NAME.1 and so on, for every level of such a split.
std::vector<GroupRule> split_levels(const std::string& name, const GroupRule& parent,
                                    const std::vector<int>& sizes);

}  // namespace rankmesh::detail
