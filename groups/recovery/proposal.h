#pragma once

#include "rankmesh/groups/recovery/paxos_message.h"

namespace rankmesh::detail {

/// Returns the verdict that explains why the processes that voted may not decide for all.
Verdict lack_of_quorum(const JobConfig& config, const RankAssignment& now, const VoteTally& tally);

/// Returns the verdict on the ranks that did not answer. It has no culprits if all ranks did.
Verdict absences(const JobConfig& config, const RankAssignment& now, const VoteTally& tally);

/// Returns the assignment to follow `now`. Every rank that is not waiting for a decision counts as
/// lost, and is either replaced by a spare or dropped with its replica. If the job cannot go on in
/// that way, the result is `now` with a refusal and the next serial.
RankAssignment propose(const JobConfig& config, const RankAssignment& now, const VoteTally& tally);

}  // namespace rankmesh::detail
