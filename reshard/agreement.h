#pragma once

#include <vector>

#include "rankmesh/reshard/comparison.h"

/// The sources of a plan must hold the same values where they overlap, and where they fill one
/// tied target under two names. Otherwise a target's values would depend on who sends them.
namespace rankmesh::detail::reshard {

/// What to compare of this member's `sources`. Those that no target names are left out.
std::vector<Replica> replicas_among(const std::vector<ShardMeta>& sources, const Usage& usage);

/// Takes the comparison's last step, and throws the same MismatchError on all if any differ.
void require_equal_sources(PrimitiveRunner& runner, const Comparison& comparison);

}  // namespace rankmesh::detail::reshard
