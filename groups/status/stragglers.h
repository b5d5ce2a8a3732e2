#pragma once

#include <functional>
#include <string>
#include <vector>

#include "rankmesh/groups/status/rank_report.h"
#include "rankmesh/groups/status/report.h"

namespace rankmesh::detail {

/// Ranks are compared only with those that have the same, since others have other work.
using RoleOf = std::function<std::string(int rank)>;

/// Latest first.
///
/// Members leave a collective together, so between two of them all have had the same time, and one
/// that has waited less has worked longer. It is *late* by how much less it has waited in that
/// group. But one that was itself held up in another group has waited as long as its peers in all,
/// and so is let off.
std::vector<JobReport::Straggler> find_stragglers(const RankReports& reports,
                                                  const RoleOf& role_of);

}  // namespace rankmesh::detail
