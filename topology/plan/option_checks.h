#pragma once

#include "rankmesh/topology/plan.h"
#include "rankmesh/topology/plan/meshes.h"

namespace rankmesh::detail {

/// Throws SpecError for options that would have no effect, that NCCL would refuse, or that the
/// placement does not honour.
void check_group_options(const Plan& plan, const Meshes& meshes,
                         const std::vector<GroupRule>& rules);

/// If such a group spans domains, or nodes where those are all that is known, and the spec has not
/// said whether it may.
std::optional<std::string> crossing_warning(const Plan& plan, const GroupRule& rule);

}  // namespace rankmesh::detail
