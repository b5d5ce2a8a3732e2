#pragma once

#include <map>
#include <set>
#include <string>

#include "rankmesh/comm/core/call.h"
#include "rankmesh/comm/runtime/verdict/status.h"

namespace rankmesh::detail {

/// What is known of a job at one moment. A rank that is not in `ranks` did not answer.
struct JobStatus {
  std::map<GlobalRank, RankStatus> ranks;
  // For some of the ranks that did not answer, the reason is known.
  std::set<GlobalRank> dead;
  std::set<GlobalRank> dead_or_closed;
  /// It is used when the statuses come from a dead job's dumps.
  std::set<GlobalRank> without_dump;
  std::map<GlobalRank, std::string> unreachable;  ///< Each comes with the network's error.
};

/// For each rank with calls in flight, the verdict on each, by the call's id.
using Verdicts = std::map<GlobalRank, CallVerdicts>;

/// Follows every wait to its root cause. If a call has several, the verdict names the gravest. A
/// cause that waiting cannot mend, such as a dead rank, a rank that left or a mismatch, comes
/// before a cycle of waits. A cycle comes before a rank that is late.
Verdicts analyse(const JobStatus& job, const DescribeRank& describe);

}  // namespace rankmesh::detail
