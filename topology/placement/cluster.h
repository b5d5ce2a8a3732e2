#pragma once

#include <vector>

#include "rankmesh/topology/base/group_rule.h"
#include "rankmesh/topology/placement.h"
#include "rankmesh/topology/spec.h"

/// The `cluster` section, and how a job's real placement must agree with it.
namespace rankmesh::detail {

/// In the launcher's order. Throws SpecError.
Placement planned_placement(const Spec& spec, int world_size);

/// Where several planned domains share a real one, as Slurm's segments may, the job keeps the
/// planned ones.
Placement with_planned_domains(const Spec& spec, Placement real);

/// Throws SpecError if `real` is not what the spec says.
void check_cluster(const Spec& spec, const Placement& real);

/// Implements Plan::pack.
Placement pack(const Spec& spec, const std::vector<GroupRule>& rules, const Placement& launched);

}  // namespace rankmesh::detail
