#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/base/group_rule.h"
#include "rankmesh/topology/mesh.h"
#include "rankmesh/topology/placement.h"

namespace rankmesh::detail {

/// `world`, the groups of the mesh's geometry, and those of the placement.
std::vector<GroupRule> builtin_groups(const std::shared_ptr<const Mesh>& mesh,
                                      const Placement& placement);

/// `node`, `cross_node`, `domain` and `cross_domain` as far as they are known, among the
/// consecutive `ranks` alone.
std::vector<GroupRule> placement_groups(const Placement& placement, const Ranks& ranks);

/// The same for the user's own group in `mesh`, or for what lies in no mesh.
std::optional<std::string> problem_with_group_name(const std::string& name, const Mesh* mesh);

}  // namespace rankmesh::detail
