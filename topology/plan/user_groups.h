#pragma once

#include <vector>

#include "rankmesh/topology/base/group_rule.h"
#include "rankmesh/topology/plan/meshes.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// Appends the groups that the spec defines to `rules`, which holds the built-in ones. A group may
/// split one that is defined after it. Throws SpecError.
void add_user_groups(const Spec& spec, const Meshes& meshes, std::vector<GroupRule>& rules);

}  // namespace rankmesh::detail
