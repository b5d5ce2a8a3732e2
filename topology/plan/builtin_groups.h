#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/base/group_rule.h"
#include "rankmesh/topology/mesh.h"
#include "rankmesh/topology/placement.h"

namespace rankmesh::detail {

/// Returns the rules for a mesh's built-in groups: `world`, the groups along its axes, and the
/// groups of its nodes and domains.
std::vector<GroupRule> builtin_groups(const std::shared_ptr<const Mesh>& mesh,
                                      const Placement& placement);

/// Returns the rules for `node`, `cross_node`, `domain` and `cross_domain`, restricted to `ranks`,
/// which must be consecutive. A boundary that the placement does not know gives no groups.
std::vector<GroupRule> placement_groups(const Placement& placement, const Ranks& ranks);

/// Returns the reason why a user cannot give `name` to a new group in `mesh`, or nothing if the
/// name is allowed. `mesh` is null for a name that belongs to no mesh.
std::optional<std::string> problem_with_group_name(const std::string& name, const Mesh* mesh);

}  // namespace rankmesh::detail
