#include "rankmesh/comm/runtime/verdict/obstacles.h"

#include <algorithm>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/core/record.h"

namespace rankmesh::detail {
namespace {

using Cause = Verdict::Cause;
using CallKind = RankStatus::OpenCall::Kind;

/// The members of one call, sorted by what they are doing.
class CallMembers {
 public:
  CallMembers(const JobStatus& job, const OpenCallIndex& index, GlobalRank rank,
              const RankStatus::OpenCall& call, const DescribeRank& describe)
      : job_(job),
        index_(index),
        generation_(job.ranks.at(rank).generation),
        call_(call),
        describe_(describe) {
    if (call.kind == CallKind::kTransfer) note_present(rank, &call, call.signature);
    for (const GlobalRank member : call.others) {
      const auto found = job.ranks.find(member);
      if (found == job.ranks.end()) {
        note_unanswered(member);
      } else if (call.kind != CallKind::kRemoteCall) {
        note(member, found->second);
      }
    }
  }

  [[nodiscard]] Obstacles obstacles() const {
    const bool all_have_come = waiting_elsewhere_.empty() && late_.empty();
    return {root_cause(), waiting_elsewhere_,
            all_have_come ? queued_members_ : std::vector<BlockedMember>()};
  }

 private:
  void note_unanswered(GlobalRank rank) {
    if (job_.dead.contains(rank)) return dead_.push_back(rank);
    if (job_.dead_or_closed.contains(rank)) return dead_or_closed_.push_back(rank);
    if (job_.without_dump.contains(rank)) return without_dump_.push_back(rank);
    (job_.unreachable.contains(rank) ? unreachable_ : silent_).push_back(rank);
  }

  void note(GlobalRank rank, const RankStatus& status) {
    if (status.generation != generation_)
      return (status.generation > generation_ ? gave_up_ : late_).push_back(rank);
    const RankStatus::OpenCall* same = index_.find(rank, call_.peer_stream, call_.sequence);
    if (status.failure && status.failure->verdict.cause != Cause::kUnknown &&
        status.failed_groups.contains(call_.group))
      failed_in_it_.push_back(rank);
    if (call_.kind == CallKind::kTransfer && !(job_.dead.empty() && job_.dead_or_closed.empty()))
      note_other_transfers(rank, status);
    if (same != nullptr) return note_present(rank, same, same->signature);

    const auto stream = status.streams.find(call_.peer_stream);
    const RankStatus::Progress progress =
        stream == status.streams.end() ? RankStatus::Progress() : stream->second;
    if (status.failed_groups.contains(call_.group)) return gave_up_.push_back(rank);
    if (progress.entered >= call_.sequence)
      return note_present(rank, nullptr,
                          progress.entered == call_.sequence ? progress.last_signature : "");
    if (status.closed) return (status.failure ? gave_up_ : left_).push_back(rank);

    if (index_.awaits_any(rank)) return waiting_elsewhere_.push_back(rank);
    (status.failure ? gave_up_ : late_).push_back(rank);
  }

  /// A peer that loses another of its peers drops all its transfers in the group, even those that
  /// both ends have entered. It may not yet have found out whom it has lost.
  void note_other_transfers(GlobalRank rank, const RankStatus& status) {
    for (const RankStatus::OpenCall& other : status.calls) {
      if (other.kind == CallKind::kTransfer && other.group == call_.group && other.awaited &&
          other.stream != call_.peer_stream)
        queued_members_.push_back({rank, &other, true});
    }
  }

  void note_present(GlobalRank rank, const RankStatus::OpenCall* open,
                    const std::string& signature) {
    if (!signature.empty()) ranks_by_call_[signature].push_back(rank);
    if (open == nullptr) return;
    if (const auto* ahead = open->behind == 0 ? nullptr : index_.find(rank, open->behind)) {
      queued_members_.push_back({rank, ahead, true});
    } else if (open->gpu_is_behind) {
      gpu_stuck_.push_back(rank);
    }
  }

  [[nodiscard]] std::optional<RootCause> root_cause() const {
    if (!dead_.empty()) return of_silent(dead_, "is dead: its process ended without closing");
    if (!without_dump_.empty())
      return of_silent(without_dump_, "left no dump: it was dead or frozen, or had made no call");
    if (!silent_.empty()) return of_silent(silent_, "does not answer: it is dead or frozen");
    if (!unreachable_.empty()) {
      return of_silent(unreachable_,
                       "is out of reach: " + job_.unreachable.at(unreachable_.front()) +
                           "; its host is down, or runtime.interface must name a network that "
                           "joins the hosts",
                       Cause::kUnreachable);
    }
    if (!dead_or_closed_.empty())
      return of_silent(dead_or_closed_,
                       "is dead or has closed; the job's store is lost, so nothing tells which");
    if (auto different = of_different_calls()) return different;
    if (!left_.empty())
      return of_absent(left_, Cause::kLeftEarly, "left early: it has closed its collection");
    if (!gave_up_.empty()) return of_failed(gave_up_.front());
    if (!failed_in_it_.empty()) return of_failed(failed_in_it_.front());
    if (!late_.empty())
      return of_absent(late_, Cause::kLate, "is alive but late: it is in no call");
    if (!gpu_stuck_.empty()) {
      return of_silent(gpu_stuck_,
                       "has launched the call, but its GPU has not reached it: an earlier kernel "
                       "there is stuck or very slow",
                       Cause::kGpuStuck);
    }
    if (call_.kind != CallKind::kRemoteCall) return std::nullopt;
    return about({call_.others[0]}, Cause::kLate,
                 "is alive but late: it has not returned from " + call_.signature);
  }

  /// Says `predicate` of the first of `ranks`, and names the rest.
  [[nodiscard]] RootCause about(const std::vector<GlobalRank>& ranks, Cause cause,
                                std::string predicate) const {
    if (ranks.size() > 1)
      predicate +=
          ". The same goes for " + describe_all({ranks.begin() + 1, ranks.end()}, describe_);
    const std::string who = describe_(ranks.front());
    return {.cause = cause,
            .lasting = cause != Cause::kLate && cause != Cause::kGpuStuck,
            .culprits = first_culprits(ranks),
            .finding = who + " " + predicate,
            .alone = fmt::format("{} never entered {}: it {}", who, call_.name, predicate),
            .after_wait = fmt::format(" for {}, which {}", who, predicate)};
  }

  [[nodiscard]] RootCause of_silent(const std::vector<GlobalRank>& ranks,
                                    const std::string& predicate,
                                    Cause cause = Cause::kDeadOrFrozen) const {
    RootCause root_cause = about(ranks, cause, predicate);
    root_cause.alone = call_.name + " waits" + root_cause.after_wait;
    return root_cause;
  }

  [[nodiscard]] RootCause of_absent(const std::vector<GlobalRank>& ranks, Cause cause,
                                    const std::string& predicate) const {
    const std::string& last = job_.ranks.at(ranks.front()).last_call;
    return about(
        ranks, cause,
        predicate + (last.empty() ? ", and has made no call" : ", and its last call was " + last));
  }

  /// A rank whose own operation failed passes on what it found then.
  [[nodiscard]] RootCause of_failed(GlobalRank rank) const {
    const auto& failure = job_.ranks.at(rank).failure;
    const bool explained = failure && failure->verdict.cause != Cause::kUnknown;
    std::string predicate = "left early: it has aborted " + call_.group;
    if (failure) predicate = "gave up when " + failure->call + " failed";
    if (explained) predicate += ", because " + failure->verdict.finding;
    RootCause root_cause = about({rank}, Cause::kLeftEarly, predicate);
    root_cause.alone = root_cause.finding;
    if (explained) {
      root_cause.cause = failure->verdict.cause;
      root_cause.culprits = failure->verdict.culprits;
      root_cause.finding = failure->verdict.finding;
    }
    return root_cause;
  }

  [[nodiscard]] std::optional<RootCause> of_different_calls() const {
    if (call_.kind == CallKind::kTransfer && ranks_by_call_.size() == 2 &&
        transfers_match(ranks_by_call_.begin()->first, ranks_by_call_.rbegin()->first))
      return std::nullopt;
    const auto disagreement = find_disagreement(ranks_by_call_, describe_);
    if (!disagreement) return std::nullopt;
    const std::string finding = fmt::format("the ranks are in different operations at {} #{}: {}",
                                            call_.group, call_.sequence, disagreement->text);
    return RootCause{.cause = Cause::kDifferentOperation,
                     .lasting = true,
                     .culprits = first_culprits(disagreement->odd),
                     .finding = finding,
                     .alone = finding,
                     .after_wait = ", where " + finding};
  }

  const JobStatus& job_;
  const OpenCallIndex& index_;
  int generation_;
  const RankStatus::OpenCall& call_;
  const DescribeRank& describe_;
  std::vector<GlobalRank> dead_, silent_, unreachable_, dead_or_closed_, without_dump_, left_,
      gave_up_, late_, gpu_stuck_, failed_in_it_, waiting_elsewhere_;
  std::map<std::string, std::vector<GlobalRank>> ranks_by_call_;
  std::vector<BlockedMember> queued_members_;
};

}  // namespace

OpenCallIndex::OpenCallIndex(const JobStatus& job) {
  for (const auto& [rank, status] : job.ranks) {
    for (const RankStatus::OpenCall& call : status.calls) {
      by_sequence_.try_emplace({rank, call.sequence, call.stream}, &call);
      by_id_.try_emplace({rank, call.id}, &call);
      if (call.awaited) waiting_.insert(rank);
    }
  }
}

const RankStatus::OpenCall* OpenCallIndex::find(GlobalRank rank, std::string_view stream,
                                                std::int64_t sequence) const {
  const auto found = by_sequence_.find({rank, sequence, stream});
  return found == by_sequence_.end() ? nullptr : found->second;
}

const RankStatus::OpenCall* OpenCallIndex::find(GlobalRank rank, std::int64_t id) const {
  const auto found = by_id_.find({rank, id});
  return found == by_id_.end() ? nullptr : found->second;
}

Obstacles find_obstacles(const JobStatus& job, const OpenCallIndex& index, GlobalRank rank,
                         const RankStatus::OpenCall& call, const DescribeRank& describe) {
  return CallMembers(job, index, rank, call, describe).obstacles();
}

RootCause all_entered(const RankStatus::OpenCall& call) {
  const std::string advice =
      "; either one of them entered it only just now, or the network or a device is slow or broken";
  const std::string finding = "every member has entered " + call.name + advice;
  return {.finding = finding,
          .alone = finding,
          .after_wait = ", which every member has entered" + advice};
}

std::vector<GlobalRank> first_culprits(std::vector<GlobalRank> ranks) {
  constexpr std::size_t kMostCulprits = 64;
  ranks.resize(std::min(ranks.size(), kMostCulprits), GlobalRank(0));
  return ranks;
}

std::optional<Disagreement> find_disagreement(
    const std::map<std::string, std::vector<GlobalRank>>& ranks_by_call,
    const DescribeRank& describe) {
  constexpr std::size_t kMostShown = 6;
  if (ranks_by_call.size() < 2) return std::nullopt;
  std::vector<std::pair<std::string, std::vector<GlobalRank>>> sorted(ranks_by_call.begin(),
                                                                      ranks_by_call.end());
  std::ranges::sort(sorted, {}, [](const auto& entry) {
    return std::pair(entry.second.size(), -entry.second.front().value());
  });
  const auto sentence = [&](const auto& entry) {
    return fmt::format("{} call{} {}", describe_all(entry.second, describe),
                       entry.second.size() == 1 ? "s" : "", entry.first);
  };
  const std::string most = sentence(sorted.back());
  sorted.pop_back();

  Disagreement disagreement;
  std::vector<std::string> parts;
  for (const auto& entry : sorted) {
    disagreement.odd.insert(disagreement.odd.end(), entry.second.begin(), entry.second.end());
    if (parts.size() < kMostShown) parts.push_back(sentence(entry));
  }
  if (sorted.size() > kMostShown)
    parts.push_back(fmt::format("{} more differ", sorted.size() - kMostShown));
  disagreement.text = fmt::format("{}, while {}", fmt::join(parts, ", "), most);
  return disagreement;
}

}  // namespace rankmesh::detail
