#pragma once

#include <string>

#include "rankmesh/topology/group_rule.h"
#include "rankmesh/topology/meshes.h"
#include "rankmesh/topology/plan.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// The options of group `name`: its own entry's, then its list's, then the runtime's.
GroupOptions resolve_options(const Spec& spec, const std::string& name);

/// Throws SpecError for options that would have no effect, that NCCL would refuse, or that the
/// placement does not honour.
void check_group_options(const Plan& plan, const Meshes& meshes,
                         const std::vector<GroupRule>& rules);

/// If such a group spans domains, or nodes where those are all that is known, and the spec has not
/// said whether it may.
std::optional<std::string> crossing_warning(const Plan& plan, const GroupRule& rule);

/// What is wrong with these options whichever group has them, if anything.
std::optional<std::string> problem_with_options(const GroupOptions& options);

}  // namespace rankmesh::detail
