#pragma once

#include <functional>
#include <string>
#include <vector>

#include "rankmesh/groups/status/rank_report.h"
#include "rankmesh/groups/status/report.h"

namespace rankmesh::detail {

/// Returns a rank's role, such as its pipeline stage. A rank is compared only with others of the
/// same role, because other roles have different work to do.
using RoleOf = std::function<std::string(int rank)>;

/// Finds the ranks that keep making their peers wait, and returns the one with the longest delay
/// first.
///
/// The members of a group leave a collective together, so all have the same time until they leave
/// the next. A member that waited less in that time must have worked longer, and it is *late* by
/// the difference. A member that was itself held up in another group is not blamed, because its
/// waiting over all groups is as long as that of its peers.
std::vector<JobReport::Straggler> find_stragglers(const RankReports& reports,
                                                  const RoleOf& role_of);

}  // namespace rankmesh::detail
