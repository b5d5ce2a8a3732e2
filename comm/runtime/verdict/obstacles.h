#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "rankmesh/comm/runtime/verdict/analysis.h"

namespace rankmesh::detail {

/// Where a chain of waits ends, in the three forms that a sentence needs.
struct Ending {
  Verdict::Cause cause = Verdict::Cause::kUnknown;
  bool lasting = false;  ///< waiting longer would not help
  std::vector<GlobalRank> culprits;
  std::string finding;     ///< "rank 7 does not answer"
  std::string alone;       ///< the verdict on the call itself
  std::string after_wait;  ///< continues "it waits in CALL"
};

/// A member that cannot come to a call because of another one.
struct Hold {
  GlobalRank rank;
  const RankStatus::OpenCall* call;
  bool queued;  ///< it has made the call, whose turn has not come
};

struct Obstacles {
  std::optional<Ending> ending;  ///< the gravest, if there are several
  /// Members that have not come to the call. Every call that such a rank awaits holds it.
  std::vector<GlobalRank> waiting_elsewhere;
  std::vector<Hold> queued;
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

/// What keeps `call`, which `rank` has made, from finishing. Looks at its members alone.
Obstacles find_obstacles(const JobStatus& job, const OpenCallIndex& index, GlobalRank rank,
                         const RankStatus::OpenCall& call, const DescribeRank& describe);

/// The ending of a call that has no obstacle.
Ending all_entered(const RankStatus::OpenCall& call);

std::vector<GlobalRank> first_culprits(std::vector<GlobalRank> ranks);

/// "rank 2 calls X, while ranks [0, 1, 3] call Y", and who the odd ones out are.
struct Disagreement {
  std::string text;
  std::vector<GlobalRank> odd;
};
/// `camps` holds the ranks by the signature of their call. Nothing, unless it has two or more.
std::optional<Disagreement> find_disagreement(
    const std::map<std::string, std::vector<GlobalRank>>& camps, const DescribeRank& describe);

}  // namespace rankmesh::detail
