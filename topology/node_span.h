#pragma once

#include <optional>
#include <string>

#include "rankmesh/topology/group_rule.h"
#include "rankmesh/topology/placement.h"

namespace rankmesh::detail {

/// "the group [0, 8] has rank 0 on node 0 and rank 8 on node 1", if any such group spans nodes.
std::optional<std::string> find_crossing(const GroupRule& rule, const Placement& placement);

}  // namespace rankmesh::detail
