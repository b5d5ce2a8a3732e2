#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/base/grid.h"
#include "rankmesh/topology/base/group_rule.h"
#include "rankmesh/topology/mesh.h"

namespace rankmesh::detail {

/// The grids behind a Mesh, which say how its ranks lie along its axes.
///
/// It works with points, which are the mesh's ranks numbered from 0. MegatronGrids implements it
/// for Megatron's sizes, and NamedAxisGrids for `axes` and `preset`.
class MeshGrids {
 public:
  virtual ~MeshGrids() = default;

  /// Returns the number of points.
  [[nodiscard]] virtual int size() const = 0;
  /// Returns the axes whose coordinates together identify a point, the fastest-varying one first.
  [[nodiscard]] virtual std::vector<Grid::Axis> axes() const = 0;
  /// Returns the axes of the other grids over the same points.
  [[nodiscard]] virtual std::vector<Grid::Axis> other_axes() const = 0;
  /// Returns the axis along which the pipeline runs, if there is one.
  [[nodiscard]] virtual std::optional<std::string> stage_axis() const = 0;

  /// Returns every name that along() accepts.
  [[nodiscard]] virtual Grid::Names axis_names() const = 0;
  /// Returns the points that differ from `point` only along the named axes. Throws ArgumentError
  /// unless all those axes belong to one grid.
  [[nodiscard]] virtual Ranks along(const Grid::Names& names, int point) const = 0;
  /// Returns the points along one of axes() or other_axes(). The index of `point` among them is its
  /// coordinate on that axis.
  [[nodiscard]] virtual Ranks line(const std::string& coordinate, int point) const = 0;

  /// Returns the built-in groups, except `world`, of the `mesh` that owns these grids.
  [[nodiscard]] virtual std::vector<GroupRule> groups(
      const std::shared_ptr<const Mesh>& mesh) const = 0;
  /// Returns the groups with so much traffic that a plan warns if they cross nodes. The mesh need
  /// not have all of them.
  [[nodiscard]] virtual Grid::Names busiest_groups() const = 0;

  /// Formats the sizes as in "tp 2 x dp 4", with one more line for each other grid.
  [[nodiscard]] virtual std::string describe() const = 0;
  /// Returns the mesh's entries for Plan::settings().
  [[nodiscard]] virtual std::map<std::string, std::string> settings() const = 0;
};

}  // namespace rankmesh::detail
