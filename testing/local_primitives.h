#pragma once

#include <vector>

#include "rankmesh/comm/core/primitive.h"

namespace rankmesh::detail {

/// Carries out one primitive, given every member's in order, or a send and its receive. Throws
/// Error if they do not go together.
void run_together(const std::vector<const Primitive*>& members);

/// Carries out a collective for member `rank` of `size`, as if the others passed what it does. What
/// could come only from them is zero.
void run_mirrored(const Primitive& primitive, int rank, int size);

}  // namespace rankmesh::detail
