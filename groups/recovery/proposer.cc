#include "rankmesh/groups/recovery/proposer.h"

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

bool is_overdue(const VoteTally& poll) {
  return std::ranges::any_of(values(poll.votes), &Vote::is_overdue);
}

bool all_have_come(const VoteTally& poll, const RankAssignment& now) {
  return std::ranges::all_of(now.processes(), [&](int process) {
    const auto vote = poll.votes.find(process);
    return vote == poll.votes.end() || vote->second.intent || vote->second.is_leaving;
  });
}

/// An earlier leader may have got it decided, so no other may be proposed.
std::optional<RankAssignment> latest_accepted(const VoteTally& poll) {
  return std::ranges::max(values(poll.votes), {}, &Vote::accepted_in).accepted;
}

}  // namespace

RankAssignment Proposer::decide(const RegroupRequest& request) {
  // A rank may first have to wait for the verdict on its own call.
  const Duration timeout = std::max(request.timeout, 4 * network_.patience);
  // Leaders keep to the timeout, and each that is lost costs about the patience.
  const Deadline limit(timeout + (8 * network_.patience));
  acceptor_.withdraw();
  acceptor_.attend(request.intent, Deadline(timeout));
  while (!limit.expired()) {
    const Acceptor::View before = acceptor_.view();
    acceptor_.wait(turn_to_lead(before));
    const Acceptor::View view = acceptor_.view();
    if (const std::optional<RankAssignment> decided = acceptor_.take()) {
      if (!decided->refusal || !decided->rank_of(acceptor_.process)) return *decided;
      throw RecoveryError(decided->refusal->text, *decided->refusal);
    }
    if (view.messages == before.messages && !leaves_it_to_another(view)) lead(view, request);
  }
  if (const std::optional<RankAssignment> decided = acceptor_.take(); decided && !decided->refusal)
    return *decided;
  acceptor_.withdraw();
  throw RecoveryError("the job cannot go on: its ranks came to no decision within " +
                      format_duration(limit.timeout()));
}

std::optional<RankAssignment> Proposer::wait_for_rank() {
  const Duration timeout = config_.spec.runtime.timeout;
  const auto is_working = [](const auto& entry) { return !entry.second.is_leaving; };
  std::optional<int> witness;  // a rank that shows that the job is running
  for (Duration silence = 0ms; silence < timeout; acceptor_.wait(network_.patience / 4)) {
    RankAssignment now = acceptor_.take().value_or(acceptor_.view().in_force);
    if (now.rank_of(acceptor_.process)) return now;
    if (!now.acceptors().contains(acceptor_.process)) return std::nullopt;
    if (witness && now.rank_of(*witness) &&
        std::ranges::any_of(put({.in_force = now}, {*witness}).votes, is_working))
      continue;
    const VoteTally poll = put({.in_force = now}, set_of(now.processes()));
    const auto working = std::ranges::find_if(poll.votes, is_working);
    witness = working != poll.votes.end() ? std::optional(working->first) : std::nullopt;
    const auto silent = std::ranges::count_if(
        values(poll.absent), [](PeerState state) { return state != PeerState::kEnded; });
    const bool is_over = network_.silence_is_final || 2 * silent < now.world_size();
    if (!witness && is_over && !acceptor_.wait(0ms)) return std::nullopt;
    silence = witness ? 0ms : silence + network_.patience;
  }
  throw PeerError("this process is a spare, and no rank of its job has answered for " +
                  format_duration(timeout));
}

VoteTally Proposer::put(const PaxosMessage& message, std::set<int> processes) {
  const bool includes_self = processes.erase(acceptor_.process) > 0;
  // A leader accepts last. If it dies on the way, it has then accepted nothing unknown to the rest.
  const bool votes_last = message.kind == PaxosMessage::Kind::kAccept;
  if (includes_self && !votes_last) acceptor_.answer(message);
  VoteTally poll = network_.ask(processes, message);
  for (const Vote& vote : values(poll.votes)) acceptor_.learn(vote, message.in_force);
  if (includes_self) {
    poll.votes[acceptor_.process] =
        acceptor_.answer(votes_last ? message : PaxosMessage{.in_force = message.in_force});
  }
  return poll;
}

int Proposer::rank_in(const Acceptor::View& view) const {
  return view.in_force.rank_of(acceptor_.process).value_or(GlobalRank(0)).value();
}

// By the square root, few try at once, and yet the last of a large job does not wait for long.
Deadline::Clock::duration Proposer::turn_to_lead(const Acceptor::View& view) const {
  const int height = tree_height(view.in_force.world_size());
  const double patiences =
      (std::sqrt(rank_in(view)) * height / 150) + (view.promised.round > 0 ? 1.0 / 8 : 0);
  return std::chrono::duration_cast<Deadline::Clock::duration>(patiences * network_.patience);
}

// Each leader asks everyone, so were all to lead when one is slow, none would ever finish. A rank
// leaves it to its senior, and so at most kFanOut lead at once while all are waiting.
bool Proposer::leaves_it_to_another(const Acceptor::View& view) {
  const int leader = view.promised.leader;
  if (leader == acceptor_.process) return false;
  const int senior = rank_in(view) / kFanOut;
  if (senior > 0 && is_waiting(view.in_force.processes()[senior], view)) return true;
  return leader >= 0 && is_waiting(leader, view);
}

// Or else something has happened since `view`, which is as good a reason not to lead.
bool Proposer::is_waiting(int process, const Acceptor::View& view) {
  const VoteTally poll = put({.in_force = view.in_force}, {process});
  return acceptor_.wait(0ms) || acceptor_.view().promised != view.promised ||
         (poll.votes.contains(process) && poll.votes.at(process).intent);
}

void Proposer::lead(const Acceptor::View& view, const RegroupRequest& request) {
  const RankAssignment& now = view.in_force;
  PaxosMessage message{
      PaxosMessage::Kind::kPrepare, now, {view.promised.round + 1, acceptor_.process}};
  std::optional<VoteTally> poll = assemble(message, request);
  if (!poll) return;

  const std::optional<RankAssignment> accepted = latest_accepted(*poll);
  const RankAssignment next = accepted ? *accepted : propose(config_, now, *poll);
  const PaxosMessage accept{PaxosMessage::Kind::kAccept, now, message.ballot, next};
  poll = put_to_all(accept, *poll);
  if (poll && has_quorum(*poll, accept)) put({.in_force = next}, set_of(keys(poll->votes)));
}

// Asks again and again, until a quorum has promised and no rank is still to be waited for.
std::optional<VoteTally> Proposer::assemble(PaxosMessage& prepare, const RegroupRequest& request) {
  const RankAssignment& now = prepare.in_force;
  const Deadline grace(request.is_urgent ? 0ms : network_.patience / 4);
  VoteTally before;
  do {
    if (!prepare.reason && grace.expired()) prepare.reason = request.reason;
    std::optional<VoteTally> poll = put_to_all(prepare, before);
    if (!poll) break;
    if (!prepare.reason) {
      if (Verdict found = absences(config_, now, *poll); !found.culprits.empty())
        prepare.reason = std::move(found);
    }
    const bool nobody_returns = network_.silence_is_final || all_absent_have_ended(*poll);
    if (has_quorum(*poll, prepare)) {
      if (latest_accepted(*poll) || all_have_come(*poll, now) || is_overdue(*poll)) return poll;
      before = std::move(*poll);
    } else if (is_overdue(*poll) || (nobody_returns && all_have_come(*poll, now))) {
      put({PaxosMessage::Kind::kGiveUp,
           now,
           prepare.ballot,
           {},
           lack_of_quorum(config_, now, *poll)},
          set_of(keys(poll->votes)));
      break;
    } else {
      before = {};
    }
  } while (!acceptor_.wait(
      std::clamp<Deadline::Clock::duration>(grace.elapsed() / 4, 1ms, network_.patience / 10)));
  return std::nullopt;
}

// Those who were silent `before` would cost the patience again. Those who had ended cost nothing,
// and a quorum may rest on that still being so.
std::optional<VoteTally> Proposer::put_to_all(const PaxosMessage& message,
                                              const VoteTally& before) {
  std::map<int, PeerState> silent = before.absent;
  std::erase_if(silent, [](const auto& entry) { return entry.second == PeerState::kEnded; });
  std::set<int> asked = message.in_force.acceptors();
  std::erase_if(asked, [&](int process) { return silent.contains(process); });
  VoteTally poll = put(message, std::move(asked));
  poll.absent.merge(silent);
  const auto follows = [&](const Vote& vote) {
    return !vote.newer && vote.promised == message.ballot;
  };
  if (!std::ranges::all_of(values(poll.votes), follows) || acceptor_.wait(0ms)) return std::nullopt;
  if (!has_majority(poll) && !add_proof_of_ends(message, poll)) return std::nullopt;
  return poll;
}

bool Proposer::add_proof_of_ends(const PaxosMessage& message, VoteTally& poll) {
  for (const auto& [process, last] : network_.ask_who_ended(set_of(keys(poll.votes)))) {
    const auto absent = poll.absent.find(process);
    if (absent == poll.absent.end() || absent->second != PeerState::kEnded) continue;
    poll.ended[process] = last;
    if (last.serial == message.in_force.serial && last.promised > message.ballot) {
      acceptor_.learn({.promised = last.promised}, message.in_force);
      return false;
    }
  }
  return true;
}

}  // namespace rankmesh::detail
