#pragma once

#include <vector>

#include "rankmesh/reshard/comparison.h"

/// Checks that the sources of a plan hold the same values where they overlap, and where two of them
/// fill targets that are tied. Otherwise a target's values would depend on which member sends them.
namespace rankmesh::detail::reshard {

/// Returns the parts of this member's `sources` that must be compared. Sources that no target names
/// are left out.
std::vector<Replica> replicas_among(const std::vector<ShardMeta>& sources, const Usage& usage);

/// Takes the last step of the comparison. Every member must call it, and if any sources differ, all
/// throw the same MismatchError.
void require_equal_sources(PrimitiveRunner& runner, const Comparison& comparison);

}  // namespace rankmesh::detail::reshard
