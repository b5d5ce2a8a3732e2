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

/// How a mesh's points, numbered from 0, lie along its axes. Megatron's has the folder megatron/,
/// and that of `axes` and `preset` has axes/.
class MeshGrids {
 public:
  virtual ~MeshGrids() = default;

  [[nodiscard]] virtual int size() const = 0;
  /// The coordinates that together name a point, fastest first.
  [[nodiscard]] virtual std::vector<Grid::Axis> axes() const = 0;
  /// The coordinates that a point has in other grids over the same points.
  [[nodiscard]] virtual std::vector<Grid::Axis> other_axes() const = 0;
  /// The coordinate that is the pipeline stage, if any is.
  [[nodiscard]] virtual std::optional<std::string> stage_axis() const = 0;

  /// All that `along` takes.
  [[nodiscard]] virtual Grid::Names axis_names() const = 0;
  /// Throws ArgumentError unless they lie in one grid.
  [[nodiscard]] virtual Ranks along(const Grid::Names& names, int point) const = 0;
  /// The points among which `point`'s position is that coordinate.
  [[nodiscard]] virtual Ranks line(const std::string& coordinate, int point) const = 0;

  /// The built-in groups of the `mesh` that has this geometry, but for `world`.
  [[nodiscard]] virtual std::vector<GroupRule> groups(
      const std::shared_ptr<const Mesh>& mesh) const = 0;
  /// The groups that are too busy to cross nodes unnoticed, if it has them.
  [[nodiscard]] virtual Grid::Names busiest_groups() const = 0;

  /// "tp 2 x dp 4", and a line for each other grid.
  [[nodiscard]] virtual std::string describe() const = 0;
  /// Its part of Plan::settings.
  [[nodiscard]] virtual std::map<std::string, std::string> settings() const = 0;
};

}  // namespace rankmesh::detail
