#pragma once

#include <optional>
#include <vector>

#include "rankmesh/topology/placement/bin_filling.h"

namespace rankmesh::detail {

/// Disjoint sets of ranks.
using Sets = std::vector<std::vector<int>>;
/// Sets of ranks on two levels. One example is the nodes of each domain. Another is the ranks that
/// must share a node, grouped by those that must share a domain.
using NestedSets = std::vector<Sets>;

/// Assigns the mesh's ranks to processes so that every set in `required` lies inside one set of
/// `machine` at the same level. Returns the launcher's rank for each of the mesh's ranks. Returns
/// nothing if that is impossible, or if the budget runs out.
std::optional<std::vector<int>> pack_nested_sets(const NestedSets& required,
                                                 const NestedSets& machine, SearchBudget& budget);

}  // namespace rankmesh::detail
