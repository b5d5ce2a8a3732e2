#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/base/grid.h"
#include "rankmesh/topology/spec/factor.h"

namespace rankmesh::detail {

/// Defines the grids and groups of a mesh that has `axes` or a `preset`, before the world size is
/// known. Every axis also gives a group of the same name.
struct GridDefinition {
  /// Defines another grid over the same ranks. It is an earlier grid in which the adjacent axes
  /// `whole` are replaced with `parts`.
  struct Cut {
    Grid::Names whole;
    std::vector<Factor> parts;
  };
  /// Defines a group along some axes. If it has the name of an axis, it replaces that axis's own
  /// group.
  struct Group {
    std::string name;
    Grid::Names axes;
    std::optional<std::string> same_as;
  };

  /// The main grid's axes. Here and in a cut's `parts`, the fastest axis comes first, and at most
  /// one is an auto_axis().
  std::vector<Factor> axes;
  std::vector<Cut> cuts;
  std::vector<Group> groups;
  std::string stage_axis = "pp";
  /// The groups with so much traffic that a plan warns if they cross nodes.
  Grid::Names busiest_groups = {"tp"};
};

/// Makes an axis that takes whatever size the other axes leave. If it has no name, it gives neither
/// a group nor a coordinate.
inline Factor auto_axis(const std::string& name = "") {
  return {name, 1, "what remains", "mesh"};
}

inline bool is_auto_axis(const Factor& axis) {
  return axis.origin == auto_axis().origin;
}

/// Returns the definition that `mesh.axes` gives. Throws SpecError if an axis has a bad name or
/// size.
GridDefinition grids_from_axes(const Spec& spec);

/// Works out the size of every auto_axis() from the world size, and throws SpecError if the sizes
/// do not fit. `is_named` is true for an entry of `meshes`.
void resolve_axis_sizes(GridDefinition& definition, const Spec& spec,
                        std::optional<int> launched_world_size, bool is_named);

}  // namespace rankmesh::detail
