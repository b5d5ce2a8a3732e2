#include "rankmesh/groups/recovery/council.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "rankmesh/control/tree.h"
#include "rankmesh/groups/recovery/proposal.h"
#include "rankmesh/groups/recovery/quorum.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;
using std::views::keys;
using std::views::values;

std::set<int> set_of(auto&& processes) {
  return {processes.begin(), processes.end()};
}

bool is_overdue(const Poll& poll) {
  return std::ranges::any_of(values(poll.votes), &Vote::is_overdue);
}

bool all_have_come(const Poll& poll, const Seating& now) {
  return std::ranges::all_of(now.processes(), [&](int process) {
    const auto vote = poll.votes.find(process);
    return vote == poll.votes.end() || vote->second.wish || vote->second.is_leaving;
  });
}

/// An earlier leader may have got it decided, so no other may be proposed.
std::optional<Seating> latest_accepted(const Poll& poll) {
  return std::ranges::max(values(poll.votes), {}, &Vote::accepted_in).accepted;
}

}  // namespace

Seating Council::decide(const Plea& plea) {
  // A rank may first have to wait for the verdict on its own call.
  const Duration timeout = std::max(plea.timeout, 4 * network_.patience);
  // Leaders keep to the timeout, and each that is lost costs about the patience.
  const Deadline limit(timeout + (8 * network_.patience));
  voter_.withdraw();
  voter_.attend(plea.wish, Deadline(timeout));
  while (!limit.expired()) {
    const Voter::View before = voter_.view();
    voter_.wait(turn_to_lead(before));
    const Voter::View view = voter_.view();
    if (const std::optional<Seating> decided = voter_.take()) {
      if (!decided->refusal || !decided->rank_of(voter_.process)) return *decided;
      throw RecoveryError(decided->refusal->text, *decided->refusal);
    }
    if (view.motions == before.motions && !leaves_it_to_another(view)) lead(view, plea);
  }
  if (const std::optional<Seating> decided = voter_.take(); decided && !decided->refusal)
    return *decided;
  voter_.withdraw();
  throw RecoveryError("the job cannot go on: its ranks came to no decision within " +
                      format_duration(limit.timeout()));
}

std::optional<Seating> Council::wait_for_seat() {
  const Duration timeout = charter_.spec.runtime.timeout;
  const auto is_working = [](const auto& entry) { return !entry.second.is_leaving; };
  std::optional<int> witness;  // a rank that shows that the job is running
  for (Duration silence = 0ms; silence < timeout; voter_.wait(network_.patience / 4)) {
    Seating now = voter_.take().value_or(voter_.view().in_force);
    if (now.rank_of(voter_.process)) return now;
    if (!now.voters().contains(voter_.process)) return std::nullopt;
    if (witness && now.rank_of(*witness) &&
        std::ranges::any_of(put({.in_force = now}, {*witness}).votes, is_working))
      continue;
    const Poll poll = put({.in_force = now}, set_of(now.processes()));
    const auto working = std::ranges::find_if(poll.votes, is_working);
    witness = working != poll.votes.end() ? std::optional(working->first) : std::nullopt;
    const auto silent = std::ranges::count_if(
        values(poll.absent), [](PeerState state) { return state != PeerState::kEnded; });
    const bool is_over = network_.silence_is_final || 2 * silent < now.world_size();
    if (!witness && is_over && !voter_.wait(0ms)) return std::nullopt;
    silence = witness ? 0ms : silence + network_.patience;
  }
  throw PeerError("this process is a spare, and no rank of its job has answered for " +
                  format_duration(timeout));
}

Poll Council::put(const Motion& motion, std::set<int> processes) {
  const bool includes_self = processes.erase(voter_.process) > 0;
  // A leader accepts last. If it dies on the way, it has then accepted nothing unknown to the rest.
  const bool votes_last = motion.kind == Motion::Kind::kAccept;
  if (includes_self && !votes_last) voter_.answer(motion);
  Poll poll = network_.ask(processes, motion);
  for (const Vote& vote : values(poll.votes)) voter_.learn(vote, motion.in_force);
  if (includes_self) {
    poll.votes[voter_.process] =
        voter_.answer(votes_last ? motion : Motion{.in_force = motion.in_force});
  }
  return poll;
}

int Council::rank_in(const Voter::View& view) const {
  return view.in_force.rank_of(voter_.process).value_or(GlobalRank(0)).value();
}

// By the square root, few try at once, and yet the last of a large job does not wait for long.
Deadline::Clock::duration Council::turn_to_lead(const Voter::View& view) const {
  const int height = tree_height(view.in_force.world_size());
  const double patiences =
      (std::sqrt(rank_in(view)) * height / 150) + (view.promised.round > 0 ? 1.0 / 8 : 0);
  return std::chrono::duration_cast<Deadline::Clock::duration>(patiences * network_.patience);
}

// Each leader asks everyone, so were all to lead when one is slow, none would ever finish. A rank
// leaves it to its senior, and so at most kFanOut lead at once while all are waiting.
bool Council::leaves_it_to_another(const Voter::View& view) {
  const int leader = view.promised.leader;
  if (leader == voter_.process) return false;
  const int senior = rank_in(view) / kFanOut;
  if (senior > 0 && is_waiting(view.in_force.processes()[senior], view)) return true;
  return leader >= 0 && is_waiting(leader, view);
}

// Or else something has happened since `view`, which is as good a reason not to lead.
bool Council::is_waiting(int process, const Voter::View& view) {
  const Poll poll = put({.in_force = view.in_force}, {process});
  return voter_.wait(0ms) || voter_.view().promised != view.promised ||
         (poll.votes.contains(process) && poll.votes.at(process).wish);
}

void Council::lead(const Voter::View& view, const Plea& plea) {
  const Seating& now = view.in_force;
  Motion motion{Motion::Kind::kPrepare, now, {view.promised.round + 1, voter_.process}};
  std::optional<Poll> poll = assemble(motion, plea);
  if (!poll) return;

  const std::optional<Seating> accepted = latest_accepted(*poll);
  const Seating next = accepted ? *accepted : propose(charter_, now, *poll);
  const Motion accept{Motion::Kind::kAccept, now, motion.ballot, next};
  poll = put_to_all(accept, *poll);
  if (poll && has_quorum(*poll, accept)) put({.in_force = next}, set_of(keys(poll->votes)));
}

// Asks again and again, until a quorum has promised and no rank is still to be waited for.
std::optional<Poll> Council::assemble(Motion& prepare, const Plea& plea) {
  const Seating& now = prepare.in_force;
  const Deadline grace(plea.is_urgent ? 0ms : network_.patience / 4);
  Poll before;
  do {
    if (!prepare.reason && grace.expired()) prepare.reason = plea.reason;
    std::optional<Poll> poll = put_to_all(prepare, before);
    if (!poll) break;
    if (!prepare.reason) {
      if (Verdict found = absences(charter_, now, *poll); !found.culprits.empty())
        prepare.reason = std::move(found);
    }
    const bool nobody_returns = network_.silence_is_final || all_absent_have_ended(*poll);
    if (has_quorum(*poll, prepare)) {
      if (latest_accepted(*poll) || all_have_come(*poll, now) || is_overdue(*poll)) return poll;
      before = std::move(*poll);
    } else if (is_overdue(*poll) || (nobody_returns && all_have_come(*poll, now))) {
      put({Motion::Kind::kGiveUp, now, prepare.ballot, {}, lack_of_quorum(charter_, now, *poll)},
          set_of(keys(poll->votes)));
      break;
    } else {
      before = {};
    }
  } while (!voter_.wait(
      std::clamp<Deadline::Clock::duration>(grace.elapsed() / 4, 1ms, network_.patience / 10)));
  return std::nullopt;
}

// Those who were silent `before` would cost the patience again. Those who had ended cost nothing,
// and a quorum may rest on that still being so.
std::optional<Poll> Council::put_to_all(const Motion& motion, const Poll& before) {
  std::map<int, PeerState> silent = before.absent;
  std::erase_if(silent, [](const auto& entry) { return entry.second == PeerState::kEnded; });
  std::set<int> asked = motion.in_force.voters();
  std::erase_if(asked, [&](int process) { return silent.contains(process); });
  Poll poll = put(motion, std::move(asked));
  poll.absent.merge(silent);
  const auto follows = [&](const Vote& vote) {
    return !vote.newer && vote.promised == motion.ballot;
  };
  if (!std::ranges::all_of(values(poll.votes), follows) || voter_.wait(0ms)) return std::nullopt;
  if (!has_majority(poll) && !add_proof_of_ends(motion, poll)) return std::nullopt;
  return poll;
}

bool Council::add_proof_of_ends(const Motion& motion, Poll& poll) {
  for (const auto& [process, last] : network_.ask_who_ended(set_of(keys(poll.votes)))) {
    const auto absent = poll.absent.find(process);
    if (absent == poll.absent.end() || absent->second != PeerState::kEnded) continue;
    poll.ended[process] = last;
    if (last.serial == motion.in_force.serial && last.promised > motion.ballot) {
      voter_.learn({.promised = last.promised}, motion.in_force);
      return false;
    }
  }
  return true;
}

}  // namespace rankmesh::detail
