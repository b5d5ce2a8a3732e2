#pragma once

#include <map>
#include <vector>

#include "rankmesh/groups/status/rank_report.h"
#include "rankmesh/groups/status/report.h"

namespace rankmesh::detail {

/// Finds the stages of one pipeline that keep the others waiting. `stages` holds the ranks of each.
///
/// While a pipeline runs, the same time passes for all its stages, and each either works or waits.
/// Bubbles leave every stage the same share of work. So a stage is slow if even its least busy rank
/// keeps working much longer than the other stages do.
std::vector<JobReport::SlowStage> find_slow_stages(const RankReports& reports,
                                                   const std::map<int, std::vector<int>>& stages);

}  // namespace rankmesh::detail
