#include "rankmesh/groups/recovery/proposer.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "rankmesh/control/describe.h"
#include "rankmesh/control/log.h"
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

bool is_overdue(const VoteTally& tally) {
  return std::ranges::any_of(values(tally.votes), &Vote::is_overdue);
}

bool all_have_come(const VoteTally& tally, const RankAssignment& now) {
  return std::ranges::all_of(now.processes(), [&](int process) {
    const auto vote = tally.votes.find(process);
    return vote == tally.votes.end() || vote->second.intent || vote->second.is_leaving;
  });
}

/// Returns the proposal that was accepted in the highest ballot, if any. An earlier proposer may
/// have got it decided, so no other may be proposed.
std::optional<RankAssignment> latest_accepted(const VoteTally& tally) {
  return std::ranges::max(values(tally.votes), {}, &Vote::accepted_in).accepted;
}

std::string list_for_log(auto&& numbers) {
  return numbers.empty() ? "none" : abbreviate(set_of(numbers));
}

std::string first_line_of(const std::string& text) {
  return text.substr(0, text.find('\n'));
}

std::string summary_of(const RankAssignment& assignment) {
  if (assignment.refusal) return first_line_of(assignment.refusal->text);
  return fmt::format("generation {} has {} ranks (lost ranks: {}; spares left: {})",
                     assignment.generation, assignment.world_size(), list_for_log(assignment.lost),
                     assignment.spares.size());
}

}  // namespace

RankAssignment Proposer::decide(const RegroupRequest& request) {
  const int process = acceptor_.process;
  const std::string& axis = request.intent.axis;
  log_info("process {} asks to {}: {}", process, axis.empty() ? "regroup" : "shrink " + axis,
           first_line_of(request.reason.text));
  const auto elapsed = [clock = Deadline::never()] {
    return format_duration(std::chrono::ceil<Duration>(clock.elapsed()));
  };
  try {
    RankAssignment next = wait_for_decision(request);
    const std::optional<GlobalRank> rank = next.rank_of(process);
    log_info("process {} has the decision after {}: {}, and it is {}", process, elapsed(),
             summary_of(next), rank ? describe_plainly(*rank) : "left out");
    return next;
  } catch (const Error& error) {
    log_info("process {} failed to regroup after {}: {}", process, elapsed(),
             first_line_of(error.what()));
    throw;
  }
}

RankAssignment Proposer::wait_for_decision(const RegroupRequest& request) {
  // A rank may first have to wait for the verdict on its own call.
  const Duration timeout = std::max(request.timeout, 4 * network_.silence_limit);
  // Each proposer keeps to the timeout, but each one that is lost delays the rest by about the
  // silence limit.
  const Deadline limit(timeout + (8 * network_.silence_limit));
  acceptor_.stop_waiting();
  acceptor_.start_waiting(request.intent, Deadline(timeout));
  while (!limit.expired()) {
    const Acceptor::View before = acceptor_.view();
    acceptor_.wait(delay_before_proposing(before));
    const Acceptor::View view = acceptor_.view();
    if (const std::optional<RankAssignment> decided = acceptor_.take_decision()) {
      if (!decided->refusal || !decided->rank_of(acceptor_.process)) return *decided;
      throw RecoveryError(decided->refusal->text, *decided->refusal);
    }
    if (view.messages == before.messages && !defers_to_another(view)) run_ballot(view, request);
  }
  if (const std::optional<RankAssignment> decided = acceptor_.take_decision();
      decided && !decided->refusal)
    return *decided;
  acceptor_.stop_waiting();
  throw RecoveryError("the job cannot go on: its ranks came to no decision within " +
                      format_duration(limit.timeout()));
}

std::optional<RankAssignment> Proposer::wait_for_rank() {
  const Duration timeout = config_.spec.runtime.timeout;
  const auto is_working = [](const auto& entry) { return !entry.second.is_leaving; };
  std::optional<int> witness;  // A rank whose answer shows that the job is still running.
  for (Duration silence = 0ms; silence < timeout; acceptor_.wait(network_.silence_limit / 4)) {
    RankAssignment now = acceptor_.take_decision().value_or(acceptor_.view().in_force);
    if (const std::optional<GlobalRank> rank = now.rank_of(acceptor_.process)) {
      if (now.generation > 0)
        log_info("process {}, a spare, becomes rank {}: {}", acceptor_.process, rank->value(),
                 summary_of(now));
      return now;
    }
    if (!now.acceptors().contains(acceptor_.process)) return std::nullopt;
    if (witness && now.rank_of(*witness) &&
        std::ranges::any_of(ask({.in_force = now}, {*witness}).votes, is_working))
      continue;
    const VoteTally tally = ask({.in_force = now}, set_of(now.processes()));
    const auto working = std::ranges::find_if(tally.votes, is_working);
    witness = working != tally.votes.end() ? std::optional(working->first) : std::nullopt;
    const auto silent = std::ranges::count_if(
        values(tally.absent), [](PeerState state) { return state != PeerState::kEnded; });
    const bool is_over = network_.silence_is_final || 2 * silent < now.world_size();
    if (!witness && is_over && !acceptor_.wait(0ms)) return std::nullopt;
    silence = witness ? 0ms : silence + network_.silence_limit;
  }
  throw PeerError("this process is a spare, and no rank of its job has answered for " +
                  format_duration(timeout));
}

VoteTally Proposer::ask(const PaxosMessage& message, std::set<int> processes) {
  const bool includes_self = processes.erase(acceptor_.process) > 0;
  // A proposer accepts its own proposal last. If it dies on the way, it has then accepted nothing
  // that the others do not know of.
  const bool votes_last = message.kind == PaxosMessage::Kind::kAccept;
  if (includes_self && !votes_last) acceptor_.answer(message);
  VoteTally tally = network_.ask(processes, message);
  for (const Vote& vote : values(tally.votes)) acceptor_.learn(vote, message.in_force);
  if (includes_self) {
    tally.votes[acceptor_.process] =
        acceptor_.answer(votes_last ? message : PaxosMessage{.in_force = message.in_force});
  }
  return tally;
}

int Proposer::rank_in(const Acceptor::View& view) const {
  return view.in_force.rank_of(acceptor_.process).value_or(GlobalRank(0)).value();
}

// The delay grows with the square root of the rank. So few ranks propose at once, and yet the last
// rank of a large job does not wait for long.
Deadline::Clock::duration Proposer::delay_before_proposing(const Acceptor::View& view) const {
  const int height = tree_height(view.in_force.world_size());
  const double share =
      (std::sqrt(rank_in(view)) * height / 150) + (view.promised.round > 0 ? 1.0 / 8 : 0);
  return std::chrono::duration_cast<Deadline::Clock::duration>(share * network_.silence_limit);
}

// Each proposer asks everyone. If all ranks proposed whenever one is slow, none would ever finish.
// So rank r defers to rank r / kFanOut while that is waiting too, and at most kFanOut ranks propose
// at once.
bool Proposer::defers_to_another(const Acceptor::View& view) {
  const int proposer = view.promised.proposer;
  if (proposer == acceptor_.process) return false;
  const int parent = rank_in(view) / kFanOut;
  if (parent > 0 && is_waiting(view.in_force.processes()[parent], view)) return true;
  return proposer >= 0 && is_waiting(proposer, view);
}

// This also returns true if something has happened since `view`, which is as good a reason not to
// propose.
bool Proposer::is_waiting(int process, const Acceptor::View& view) {
  const VoteTally tally = ask({.in_force = view.in_force}, {process});
  return acceptor_.wait(0ms) || acceptor_.view().promised != view.promised ||
         (tally.votes.contains(process) && tally.votes.at(process).intent);
}

void Proposer::run_ballot(const Acceptor::View& view, const RegroupRequest& request) {
  const RankAssignment& now = view.in_force;
  PaxosMessage message{
      PaxosMessage::Kind::kPrepare, now, {view.promised.round + 1, acceptor_.process}};
  std::optional<VoteTally> tally = gather_promises(message, request);
  if (!tally) return;

  const std::optional<RankAssignment> accepted = latest_accepted(*tally);
  const RankAssignment next = accepted ? *accepted : propose(config_, now, *tally);
  const PaxosMessage accept{PaxosMessage::Kind::kAccept, now, message.ballot, next};
  log_debug("process {} proposes in ballot {}{}: {}", acceptor_.process, message.ballot.to_string(),
            accepted ? " what an earlier ballot accepted" : "", summary_of(next));
  tally = ask_all(accept, *tally);
  if (!tally || !has_quorum(*tally, accept)) return;
  log_debug("process {} has a quorum for ballot {}, and announces the decision", acceptor_.process,
            message.ballot.to_string());
  ask({.in_force = next}, set_of(keys(tally->votes)));
}

// Repeats the prepare phase until a quorum has promised and no live rank is still to be waited for.
std::optional<VoteTally> Proposer::gather_promises(PaxosMessage& prepare,
                                                   const RegroupRequest& request) {
  const RankAssignment& now = prepare.in_force;
  const Deadline grace(request.is_urgent ? 0ms : network_.silence_limit / 4);
  VoteTally before;
  do {
    if (!prepare.reason && grace.expired()) prepare.reason = request.reason;
    std::optional<VoteTally> tally = ask_all(prepare, before);
    if (!tally) break;
    if (!prepare.reason) {
      if (Verdict found = absences(config_, now, *tally); !found.culprits.empty())
        prepare.reason = std::move(found);
    }
    const bool nobody_returns = network_.silence_is_final || all_absent_have_ended(*tally);
    if (has_quorum(*tally, prepare)) {
      if (latest_accepted(*tally) || all_have_come(*tally, now) || is_overdue(*tally)) return tally;
      before = std::move(*tally);
    } else if (is_overdue(*tally) || (nobody_returns && all_have_come(*tally, now))) {
      log_debug("process {} gives up ballot {}, which has no quorum", acceptor_.process,
                prepare.ballot.to_string());
      ask({PaxosMessage::Kind::kGiveUp,
           now,
           prepare.ballot,
           {},
           lack_of_quorum(config_, now, *tally)},
          set_of(keys(tally->votes)));
      break;
    } else {
      before = {};
    }
  } while (!acceptor_.wait(std::clamp<Deadline::Clock::duration>(grace.elapsed() / 4, 1ms,
                                                                 network_.silence_limit / 10)));
  return std::nullopt;
}

// Processes that were silent `before` are not asked again, because that would cost the silence
// limit again. Those that had ended are asked, because that costs nothing and a quorum may depend
// on their still being gone.
std::optional<VoteTally> Proposer::ask_all(const PaxosMessage& message, const VoteTally& before) {
  std::map<int, PeerState> silent = before.absent;
  std::erase_if(silent, [](const auto& entry) { return entry.second == PeerState::kEnded; });
  std::set<int> asked = message.in_force.acceptors();
  std::erase_if(asked, [&](int process) { return silent.contains(process); });
  VoteTally tally = ask(message, std::move(asked));
  tally.absent.merge(silent);
  log_phase(message, tally);
  const auto has_promised = [&](const Vote& vote) {
    return !vote.newer && vote.promised == message.ballot;
  };
  if (!std::ranges::all_of(values(tally.votes), has_promised) || acceptor_.wait(0ms))
    return std::nullopt;
  if (!has_majority(tally) && !add_proof_of_ends(message, tally)) return std::nullopt;
  return tally;
}

bool Proposer::add_proof_of_ends(const PaxosMessage& message, VoteTally& tally) {
  for (const auto& [process, last] : network_.ask_who_ended(set_of(keys(tally.votes)))) {
    const auto absent = tally.absent.find(process);
    if (absent == tally.absent.end() || absent->second != PeerState::kEnded) continue;
    tally.ended[process] = last;
    if (last.serial == message.in_force.serial && last.promised > message.ballot) {
      acceptor_.learn({.promised = last.promised}, message.in_force);
      return false;
    }
  }
  return true;
}

void Proposer::log_phase(const PaxosMessage& message, const VoteTally& tally) {
  if (!is_logged(LogLevel::kDebug)) return;
  std::set<int> awaited;
  bool is_overtaken = false;
  for (const auto& [process, vote] : tally.votes) {
    if (!vote.intent && !vote.is_leaving) awaited.insert(process);
    is_overtaken = is_overtaken || vote.newer || vote.promised != message.ballot;
  }
  for (const int spare : message.in_force.spares) awaited.erase(spare);
  const std::string line = fmt::format(
      "process {} sent {} with ballot {} in generation {}; processes that answered: {}; absent: "
      "{}; yet to call regroup or shrink: {}{}",
      acceptor_.process, message.kind == PaxosMessage::Kind::kAccept ? "accept" : "prepare",
      message.ballot.to_string(), message.in_force.generation, list_for_log(keys(tally.votes)),
      list_for_log(keys(tally.absent)), list_for_log(awaited),
      is_overtaken ? "; a higher ballot or a decision has overtaken it" : "");
  if (std::exchange(last_logged_, line) != line) write_log(LogLevel::kDebug, line);
}

}  // namespace rankmesh::detail
