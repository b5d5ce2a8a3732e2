#pragma once

#include "rankmesh/groups/recovery/motion.h"

namespace rankmesh::detail {

/// Whether those who voted may decide for all: they are more than half, or the half with the lowest
/// process, or all whose processes have not ended. No two sets that are apart can both be so.
bool has_quorum(const Poll& poll);
/// Why they may not.
Verdict lack_of_quorum(const Charter& charter, const Seating& now, const Poll& poll);

/// On the ranks that have not voted. It has no culprits if there are none.
Verdict absences(const Charter& charter, const Seating& now, const Poll& poll);

/// The seating after `now` in which every rank that is not waiting for it is lost, or the refusal
/// of one.
Seating propose(const Charter& charter, const Seating& now, const Poll& poll);

}  // namespace rankmesh::detail
