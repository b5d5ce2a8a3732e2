#include "rankmesh/groups/recovery/quorum.h"

#include <algorithm>
#include <ranges>

namespace rankmesh::detail {

bool has_majority(const VoteTally& poll) {
  if (poll.votes.size() != poll.absent.size()) return poll.votes.size() > poll.absent.size();
  return poll.votes.begin()->first < poll.absent.begin()->first;
}

bool all_absent_have_ended(const VoteTally& poll) {
  return std::ranges::all_of(std::views::keys(poll.absent),
                             [&](int process) { return poll.ended.contains(process); });
}

bool has_quorum(const VoteTally& poll, const PaxosMessage& message) {
  if (has_majority(poll)) return true;
  const Ballot heard_of =
      std::ranges::max(std::views::values(poll.votes) | std::views::transform(&Vote::accepted_in));
  const auto shows_nothing_new = [&](const VoteRecord& last) {
    if (last.serial != message.in_force.serial) return last.serial < message.in_force.serial;
    return last.promised <= message.ballot && last.accepted_in <= heard_of;
  };
  return all_absent_have_ended(poll) &&
         std::ranges::all_of(std::views::values(poll.ended), shows_nothing_new);
}

}  // namespace rankmesh::detail
