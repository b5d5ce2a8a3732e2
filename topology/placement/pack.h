#pragma once

#include <vector>

#include "rankmesh/topology/base/group_rule.h"
#include "rankmesh/topology/placement.h"

namespace rankmesh::detail {

/// Implements Plan::pack.
Placement pack(const Spec& spec, const std::vector<GroupRule>& rules, const Placement& launched);

}  // namespace rankmesh::detail
