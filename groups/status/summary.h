#pragma once

#include <optional>

#include "rankmesh/comm/runtime/verdict/inquiry.h"
#include "rankmesh/groups/status/rank_report.h"
#include "rankmesh/groups/status/report.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// A call is *overdue* once it has waited this long, and also twice as long as such a call usually
/// waits.
inline constexpr Duration kOverdueAfter = std::chrono::seconds(1);

/// Combines the ranks' replies, each of which holds an encoded RankReport, into the job's report.
JobReport summarise(const Replies& replies, Inquiry::Context context,
                    const std::optional<Plan>& plan, bool with_mesh);

/// Makes the report of a job that has only one rank.
JobReport summarise_alone(const RankReport& own, const std::optional<Plan>& plan);

/// Returns how long to wait before asking the ranks again, or zero if that would tell nothing new.
/// A second query helps if a call is about to become overdue, or if the timing of GPU calls has
/// only just begun.
Duration time_to_know_more(const Replies& replies);

}  // namespace rankmesh::detail
