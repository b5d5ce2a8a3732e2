#pragma once

#include <memory>
#include <vector>

#include "rankmesh/topology/base/group_rule.h"
#include "rankmesh/topology/mesh.h"

namespace rankmesh::detail {

/// What Megatron's initialiser makes.
std::vector<GroupRule> megatron_groups(const std::shared_ptr<const Mesh>& mesh);

}  // namespace rankmesh::detail
