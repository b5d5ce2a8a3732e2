#pragma once

#include <map>
#include <set>
#include <string>

#include "rankmesh/comm/core/call.h"
#include "rankmesh/comm/runtime/verdict/status.h"

namespace rankmesh::detail {

/// What is known of a job at one moment. A rank without a status did not answer.
struct JobStatus {
  std::map<GlobalRank, RankStatus> ranks;
  // What is known of some that did not.
  std::set<GlobalRank> dead;
  std::set<GlobalRank> dead_or_closed;
  std::set<GlobalRank> without_dump;  ///< where the statuses come from a dead job's dumps
  std::map<GlobalRank, std::string> unreachable;  ///< with the reason
};

/// For each rank with calls in flight, the verdict on each, by the call's id.
using Verdicts = std::map<GlobalRank, CallVerdicts>;

/// Follows every wait to its cause. A cause that cannot pass (a dead rank, one that left, a
/// mismatch) comes before a cycle, and a cycle before a rank that is late.
Verdicts analyse(const JobStatus& job, const DescribeRank& describe);

}  // namespace rankmesh::detail
