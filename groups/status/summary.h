#pragma once

#include <optional>

#include "rankmesh/comm/runtime/verdict/inquiry.h"
#include "rankmesh/groups/status/rank_report.h"
#include "rankmesh/groups/status/report.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// A call is *overdue* once it has waited this long, and twice what its kind usually does.
inline constexpr Duration kOverdueAfter = std::chrono::seconds(1);

/// The ranks' replies, which hold encoded RankReports, as one report.
JobReport summarise(const Replies& replies, Inquiry::Context context,
                    const std::optional<Plan>& plan, bool with_mesh);

/// For a job of one rank.
JobReport summarise_alone(const RankReport& own, const std::optional<Plan>& plan);

/// How long to wait before asking again, where that would tell more: a call is about to be overdue,
/// or GPUs have yet to be timed. Otherwise zero.
Duration time_to_know_more(const Replies& replies);

}  // namespace rankmesh::detail
