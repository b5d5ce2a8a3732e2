#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/base/grid.h"
#include "rankmesh/topology/spec/factor.h"

namespace rankmesh::detail {

/// A mesh of named axes before the world's size is known. Each axis is a group too.
struct GridDefinition {
  /// Another grid, in which `parts` take the place of neighbouring axes of an earlier one.
  struct Cut {
    Grid::Names whole;
    std::vector<Factor> parts;
  };
  /// A group along some axes. Under an axis's name it takes the place of that axis's group.
  struct Group {
    std::string name;
    Grid::Names axes;
    std::optional<std::string> same_as;
  };

  /// Fastest first, as are a cut's parts. Of each list, one may be `the_rest`.
  std::vector<Factor> axes;
  std::vector<Cut> cuts;
  std::vector<Group> groups;
  std::string stage_axis = "pp";
  Grid::Names busiest_groups = {"tp"};
};

/// The axis that takes what the others leave. Without a name, it is no group and no coordinate.
inline Factor auto_axis(const std::string& name = "") {
  return {name, 1, "what remains", "mesh"};
}

inline bool is_auto_axis(const Factor& axis) {
  return axis.origin == auto_axis().origin;
}

/// The scheme of `mesh.axes` or of `mesh.preset`. Throws SpecError.
GridDefinition grids_from_axes(const Spec& spec);

/// Gives every axis its size, as resolve_sizes does Megatron's. Throws SpecError.
void resolve_axis_sizes(GridDefinition& definition, const Spec& spec,
                        std::optional<int> launched_world_size, bool is_named);

}  // namespace rankmesh::detail
