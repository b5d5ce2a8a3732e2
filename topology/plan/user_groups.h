#pragma once

#include <vector>

#include "rankmesh/topology/base/group_rule.h"
#include "rankmesh/topology/plan/meshes.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// Appends the rules for the groups that the spec defines to `rules`, which must already hold the
/// built-in ones. A group may split another that is defined later in the spec. Throws SpecError if
/// a definition is invalid.
void add_user_groups(const Spec& spec, const Meshes& meshes, std::vector<GroupRule>& rules);

}  // namespace rankmesh::detail
