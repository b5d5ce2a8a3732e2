#include "rankmesh/groups/recovery/proposal.h"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/control/describe.h"
#include "rankmesh/groups/recovery/quorum.h"
#include "rankmesh/topology/plan/recovery.h"

namespace rankmesh::detail {
namespace {

using Cause = Verdict::Cause;

const RegroupIntent* intent_of(const VoteTally& tally, int process) {
  const auto found = tally.votes.find(process);
  if (found == tally.votes.end()) return nullptr;
  const std::optional<RegroupIntent>& intent = found->second.intent;
  return intent ? &*intent : nullptr;
}

std::pair<Cause, std::string> fate_of(const VoteTally& tally, int process) {
  if (const auto vote = tally.votes.find(process); vote != tally.votes.end()) {
    if (vote->second.is_leaving) return {Cause::kLeftEarly, "closed the collection"};
    return {Cause::kLate, "did not come to regroup within the timeout"};
  }
  const PeerState state = tally.absent.at(process);
  if (state == PeerState::kUnreachable) return {Cause::kUnreachable, "cannot be reached"};
  return {Cause::kDeadOrFrozen, state == PeerState::kEnded ? "ended" : "stopped answering"};
}

/// Returns a verdict such as "rank 2 (dp 2) ended; ranks [4, 5] cannot be reached".
Verdict verdict_on(const std::vector<int>& lost, const JobConfig& config, const RankAssignment& now,
                   const VoteTally& tally) {
  const auto describe = [plan = config.plan_of(now), real = config.placement_of(now)](
                            GlobalRank rank) { return plan.describe(rank, real); };
  constexpr std::size_t kMostCulprits = 64;
  const std::vector<int> processes = now.processes();
  std::map<std::pair<Cause, std::string>, std::vector<GlobalRank>> by_fate;
  Verdict verdict;
  for (const int rank : lost) {
    by_fate[fate_of(tally, processes[rank])].emplace_back(rank);
    if (verdict.culprits.size() < kMostCulprits) verdict.culprits.emplace_back(rank);
  }
  std::vector<std::string> findings;
  for (const auto& [fate, ranks] : by_fate) {
    if (findings.empty()) verdict.cause = fate.first;
    findings.push_back(describe_all(ranks, describe) + " " + fate.second);
  }
  verdict.text = verdict.finding = fmt::format("{}", fmt::join(findings, "; "));
  return verdict;
}

Verdict refusal_for(Verdict losses, const std::string& why) {
  losses.text = "the job cannot go on: " + why;
  if (!losses.finding.empty()) losses.text += "\n  verdict: " + losses.finding;
  return losses;
}

std::string common_axis(const VoteTally& tally, const std::vector<int>& processes) {
  std::map<std::string, std::vector<GlobalRank>> ranks_by_axis;
  for (int rank = 0; rank < std::ssize(processes); ++rank) {
    if (const RegroupIntent* intent = intent_of(tally, processes[rank]))
      ranks_by_axis[intent->axis].emplace_back(rank);
  }
  if (ranks_by_axis.size() == 1) return ranks_by_axis.begin()->first;
  std::vector<std::string> calls;
  for (const auto& [axis, ranks] : ranks_by_axis) {
    calls.push_back(fmt::format("{} called {}", describe_all(ranks, describe_plainly),
                                axis.empty() ? "regroup()" : "shrink('" + axis + "')"));
  }
  throw Error(fmt::format("{}", fmt::join(calls, ", but ")));
}

void assign_spares(RankAssignment& next, const JobConfig& config, const Plan& plan) {
  if (next.spares.size() < next.lost.size()) {
    throw Error(fmt::format(
        "it has lost {} of its ranks, and has {} spare(s) left; shrink it, or start it with more "
        "runtime.spares",
        next.lost.size(), next.spares.size()));
  }
  const std::vector<int> origins = next.origins();
  const std::vector<int> chosen =
      choose_spares(config.sites, next.processes(), next.lost, next.spares);
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    next.replaced[origins[next.lost[i]]] = chosen[i];
    std::erase(next.spares, chosen[i]);
  }
  if (const auto broken = broken_within(plan, config.placement_of(next), next.lost))
    throw Error("with the spares that are left, " + *broken);
}

void drop_replicas(RankAssignment& next, const Plan& plan, const std::string& axis) {
  const Ranks kept = whole_replicas(plan, axis, next.lost);
  const std::vector<int> origins = next.origins();
  next.dropped.insert(origins.begin(), origins.end());
  for (const GlobalRank rank : kept) next.dropped.erase(origins[rank.value()]);
  next.last_shrink = next.generation + 1;
}

/// If the store is lost, or its host is leaving the job, chooses the first waiting rank to host a
/// new one.
void keep_a_store(RankAssignment& next, const VoteTally& tally) {
  const auto finds_it_lost = [](const Vote& vote) {
    return vote.intent && vote.intent->finds_store_lost;
  };
  if (next.store_host ? next.acceptors().contains(*next.store_host)
                      : std::ranges::none_of(std::views::values(tally.votes), finds_it_lost))
    return;
  for (const int process : next.processes()) {
    if (const RegroupIntent* intent = intent_of(tally, process)) {
      next.store_host = process;
      next.store_port = intent->store_port;
      return;
    }
  }
}

}  // namespace

Verdict absences(const JobConfig& config, const RankAssignment& now, const VoteTally& tally) {
  const std::vector<int> processes = now.processes();
  std::vector<int> absent;
  for (int rank = 0; rank < std::ssize(processes); ++rank) {
    if (tally.absent.contains(processes[rank])) absent.push_back(rank);
  }
  return absent.empty() ? Verdict() : verdict_on(absent, config, now, tally);
}

Verdict lack_of_quorum(const JobConfig& config, const RankAssignment& now, const VoteTally& tally) {
  VoteTally proven = tally;
  for (auto& [process, state] : proven.absent) {
    if (state == PeerState::kEnded && !tally.ended.contains(process))
      state = PeerState::kUnreachable;
  }
  const char* others =
      all_absent_have_ended(tally)
          ? "voted without them before they ended, and so may have finished the job"
          : "may be going on without them, since nothing proves that all have ended";
  return refusal_for(
      absences(config, now, proven),
      fmt::format("only {} of its {} processes answer this one, and the others {}",
                  tally.votes.size(), tally.votes.size() + tally.absent.size(), others));
}

RankAssignment propose(const JobConfig& config, const RankAssignment& now, const VoteTally& tally) {
  const Plan plan = config.plan_of(now);
  const std::vector<int> processes = now.processes();
  RankAssignment next = now;
  next.lost.clear();
  next.refusal.reset();
  for (int rank = 0; rank < std::ssize(processes); ++rank) {
    if (intent_of(tally, processes[rank]) == nullptr) next.lost.push_back(rank);
  }
  std::erase_if(next.spares, [&](int spare) {
    return !tally.votes.contains(spare) || tally.votes.at(spare).is_leaving;
  });
  try {
    const std::string axis = common_axis(tally, processes);
    if (axis.empty()) {
      assign_spares(next, config, plan);
    } else {
      drop_replicas(next, plan, axis);
    }
    keep_a_store(next, tally);
    ++next.generation;
  } catch (const Error& why) {
    Verdict refusal = refusal_for(verdict_on(next.lost, config, now, tally), why.what());
    next = now;
    next.refusal = std::move(refusal);
  }
  ++next.serial;
  return next;
}

}  // namespace rankmesh::detail
