#pragma once

#include <vector>

#include "rankmesh/comm/core/primitive.h"

namespace rankmesh::detail {

/// Carries out one operation in memory. `members` holds either every member's primitive for a
/// collective, in rank order, or a send followed by its receive. Throws CallsDiffer if they do not
/// match.
void run_together(const std::vector<const Primitive*>& members);

/// Carries out a primitive for member `rank` of a group of `size`, as if all the other members had
/// passed the same data. Output that only another member could supply is set to zero.
void run_mirrored(const Primitive& primitive, int rank, int size);

}  // namespace rankmesh::detail
