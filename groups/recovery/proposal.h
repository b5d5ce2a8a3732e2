#pragma once

#include "rankmesh/groups/recovery/motion.h"

namespace rankmesh::detail {

/// Why those who voted may not decide for all.
Verdict lack_of_quorum(const Charter& charter, const Seating& now, const Poll& poll);

/// On the ranks that have not voted. It has no culprits if there are none.
Verdict absences(const Charter& charter, const Seating& now, const Poll& poll);

/// The seating after `now` in which every rank that is not waiting for it is lost, or the refusal
/// of one.
Seating propose(const Charter& charter, const Seating& now, const Poll& poll);

}  // namespace rankmesh::detail
