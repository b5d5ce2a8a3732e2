#pragma once

#include <vector>

#include "rankmesh/topology/base/group_rule.h"
#include "rankmesh/topology/placement.h"
#include "rankmesh/topology/spec.h"

/// Applies a spec's `cluster` section: derives a placement from it, checks a real placement against
/// it, and packs ranks.
namespace rankmesh::detail {

/// Returns the placement that `cluster` describes, with the ranks in the launcher's order. Throws
/// SpecError if the section's sizes are invalid.
Placement planned_placement(const Spec& spec, int world_size);

/// Returns `real`, with its domains replaced by the planned ones if several of those fit inside one
/// real domain. That happens when Slurm puts several segments in one block.
Placement with_planned_domains(const Spec& spec, Placement real);

/// Throws SpecError if the placement `real` contradicts the spec's `cluster` section.
void check_cluster(const Spec& spec, const Placement& real);

/// Implements Plan::pack() for the groups that `rules` define.
Placement pack(const Spec& spec, const std::vector<GroupRule>& rules, const Placement& launched);

}  // namespace rankmesh::detail
