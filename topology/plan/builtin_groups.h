#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/base/group_rule.h"
#include "rankmesh/topology/mesh.h"
#include "rankmesh/topology/placement.h"

namespace rankmesh::detail {

/// Returns the rules for the built-in groups of a mesh or of the whole job, whose `ranks` must be
/// consecutive. They are `world`, then the given `rules` for the groups along a mesh's axes, and
/// then `node`, `cross_node`, `domain` and `cross_domain` as far as the placement knows them.
std::vector<GroupRule> builtin_groups(const Ranks& ranks, std::vector<GroupRule> rules,
                                      const Placement& placement);

/// Returns the reason why a user cannot give `name` to a new group in `mesh`, or nothing if the
/// name is allowed. `mesh` is null for a name that belongs to no mesh.
std::optional<std::string> problem_with_group_name(const std::string& name, const Mesh* mesh);

}  // namespace rankmesh::detail
