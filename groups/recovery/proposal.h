#pragma once

#include "rankmesh/groups/recovery/paxos_message.h"

namespace rankmesh::detail {

/// Why those who voted may not decide for all.
Verdict lack_of_quorum(const JobConfig& config, const RankAssignment& now, const VoteTally& tally);

/// On the ranks that have not voted. It has no culprits if there are none.
Verdict absences(const JobConfig& config, const RankAssignment& now, const VoteTally& tally);

/// The assignment after `now` in which every rank that is not waiting for it is lost, or the
/// refusal of one.
RankAssignment propose(const JobConfig& config, const RankAssignment& now, const VoteTally& tally);

}  // namespace rankmesh::detail
