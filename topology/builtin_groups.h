#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/group_rule.h"
#include "rankmesh/topology/mesh.h"
#include "rankmesh/topology/placement.h"

namespace rankmesh::detail {

/// Megatron's groups, and `world`. With a placement, also `node` and `cross_node`.
std::vector<GroupRule> builtin_groups(const std::shared_ptr<const Mesh>& mesh,
                                      const std::optional<Placement>& placement);

/// `node` and `cross_node`, among the consecutive `ranks` alone.
std::vector<GroupRule> placement_groups(const Placement& placement, const Ranks& ranks);

/// Every name that some spec has as a built-in group, or as a built-in list of levels.
const std::vector<std::string>& builtin_group_names();
bool is_builtin_group(const std::string& name);

}  // namespace rankmesh::detail
