#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/trace/status.h"

namespace rankmesh::detail {

/// What is known of a job at one moment. A rank without a status did not answer.
struct JobStatus {
  std::map<GlobalRank, RankStatus> ranks;
  std::set<GlobalRank> ended;  ///< those of the silent ones whose process is known to be gone
};

/// For each rank with calls in flight, the verdict on each, by the call's id.
using Verdicts = std::map<GlobalRank, std::map<std::int64_t, Verdict>>;

/// Follows every wait to its cause. A cause that cannot pass (a dead rank, one that left, a
/// mismatch) comes before a cycle, and a cycle before a rank that is late.
Verdicts analyse(const JobStatus& job, const DescribeRank& describe);

}  // namespace rankmesh::detail
