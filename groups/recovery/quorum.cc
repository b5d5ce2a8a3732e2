#include "rankmesh/groups/recovery/quorum.h"

#include <algorithm>
#include <ranges>

namespace rankmesh::detail {

bool has_majority(const VoteTally& tally) {
  if (tally.votes.size() != tally.absent.size()) return tally.votes.size() > tally.absent.size();
  return tally.votes.begin()->first < tally.absent.begin()->first;
}

bool all_absent_have_ended(const VoteTally& tally) {
  return std::ranges::all_of(std::views::keys(tally.absent),
                             [&](int process) { return tally.ended.contains(process); });
}

bool has_quorum(const VoteTally& tally, const PaxosMessage& message) {
  if (has_majority(tally)) return true;
  const Ballot heard_of =
      std::ranges::max(std::views::values(tally.votes) | std::views::transform(&Vote::accepted_in));
  const auto shows_nothing_new = [&](const VoteRecord& last) {
    if (last.serial != message.in_force.serial) return last.serial < message.in_force.serial;
    return last.promised <= message.ballot && last.accepted_in <= heard_of;
  };
  return all_absent_have_ended(tally) &&
         std::ranges::all_of(std::views::values(tally.ended), shows_nothing_new);
}

}  // namespace rankmesh::detail
