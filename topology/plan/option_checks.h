#pragma once

#include "rankmesh/topology/plan.h"
#include "rankmesh/topology/plan/meshes.h"

namespace rankmesh::detail {

/// Validates the options of every group. Throws SpecError if an option would have no effect, if
/// NCCL would refuse it, or if the placement violates a `within`.
void check_group_options(const Plan& plan, const Meshes& meshes,
                         const std::vector<GroupRule>& rules);

/// Returns a warning if one of the rule's groups crosses domains, and the spec says nothing about
/// whether it may. Where only nodes are known, it warns about crossing those.
std::optional<std::string> crossing_warning(const Plan& plan, const GroupRule& rule);

}  // namespace rankmesh::detail
