#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "rankmesh/comm/runtime/verdict/analysis.h"

namespace rankmesh::detail {

/// The cause at the end of a chain of waits. Its text comes in the three forms that a verdict
/// needs.
struct RootCause {
  Verdict::Cause cause = Verdict::Cause::kUnknown;
  bool lasting = false;  ///< Waiting longer would not help.
  std::vector<GlobalRank> culprits;
  std::string finding;     ///< The cause by itself, such as "rank 7 does not answer".
  std::string alone;       ///< The whole verdict on a call that this cause holds up directly.
  std::string after_wait;  ///< The words that follow "it waits in CALL" at the end of a chain.
};

/// A member that cannot come to a call, and the other call that keeps it from doing so.
struct BlockedMember {
  GlobalRank rank;
  const RankStatus::OpenCall* call;
  bool queued;  ///< The member has made the call, but it is queued behind the other one.
};

struct Obstacles {
  std::optional<RootCause> root_cause;  ///< If there are several, this is the gravest.
  /// The members that have not come to the call because they wait in others. Each call that such a
  /// member awaits holds it up.
  std::vector<GlobalRank> waiting_elsewhere;
  std::vector<BlockedMember> queued;
};

/// Finds a rank's open calls without a search through them all. It must not outlive the job.
class OpenCallIndex {
 public:
  explicit OpenCallIndex(const JobStatus& job);

  /// Null if the rank has no such call open.
  [[nodiscard]] const RankStatus::OpenCall* find(GlobalRank rank, std::string_view stream,
                                                 std::int64_t sequence) const;
  [[nodiscard]] const RankStatus::OpenCall* find(GlobalRank rank, std::int64_t id) const;
  [[nodiscard]] bool awaits_any(GlobalRank rank) const { return waiting_.contains(rank); }

 private:
  std::map<std::tuple<GlobalRank, std::int64_t, std::string_view>, const RankStatus::OpenCall*>
      by_sequence_;
  std::map<std::pair<GlobalRank, std::int64_t>, const RankStatus::OpenCall*> by_id_;
  std::set<GlobalRank> waiting_;
};

/// Returns what keeps `call`, which `rank` has made, from finishing. It looks only at the call's
/// own members, and does not follow their waits any further.
Obstacles find_obstacles(const JobStatus& job, const OpenCallIndex& index, GlobalRank rank,
                         const RankStatus::OpenCall& call, const DescribeRank& describe);

/// Returns the cause to report for a call that every member has entered.
RootCause all_entered(const RankStatus::OpenCall& call);

std::vector<GlobalRank> first_culprits(std::vector<GlobalRank> ranks);

/// A text such as "rank 2 calls X, while ranks [0, 1, 3] call Y", and the ranks in the minority.
struct Disagreement {
  std::string text;
  std::vector<GlobalRank> odd;
};
/// Takes the ranks by the signature of their call. Returns nothing if there is only one signature.
std::optional<Disagreement> find_disagreement(
    const std::map<std::string, std::vector<GlobalRank>>& ranks_by_call,
    const DescribeRank& describe);

}  // namespace rankmesh::detail
