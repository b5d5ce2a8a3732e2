#pragma once

#include <optional>
#include <vector>

#include "rankmesh/topology/placement/bin_filling.h"

namespace rankmesh::detail {

/// Sets of ranks, in sets of those: each domain's nodes, say, or the ranks that must share a node,
/// among those that must share a domain.
using Sets = std::vector<std::vector<int>>;
using NestedSets = std::vector<Sets>;

/// For each of the mesh's ranks, the launcher's rank that takes its place, so that every set of
/// `tied` lies inside one of `machine` at the same level. Nothing, as for fill_bins.
std::optional<std::vector<int>> pack_nested_sets(const NestedSets& required,
                                                 const NestedSets& machine, SearchBudget& budget);

}  // namespace rankmesh::detail
