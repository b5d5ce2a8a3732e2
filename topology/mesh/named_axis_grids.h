#pragma once

#include "rankmesh/topology/mesh/grids.h"
#include "rankmesh/topology/spec/grid_definition.h"

namespace rankmesh::detail {

/// The grids of a mesh that has `axes` or a `preset`: the main grid, and one more for each cut.
class NamedAxisGrids final : public MeshGrids {
 public:
  /// The arguments are those of resolve_axis_sizes(). Throws SpecError if the mesh is invalid.
  NamedAxisGrids(const Spec& spec, std::optional<int> world_size, bool is_named);

  int size() const override { return Product(definition_.axes).value(); }
  std::vector<Grid::Axis> axes() const override { return grids_.front().axes(); }
  std::vector<Grid::Axis> other_axes() const override;
  std::optional<std::string> stage_axis() const override;
  Grid::Names axis_names() const override;
  Ranks along(const Grid::Names& names, int point) const override;
  Ranks line(const std::string& coordinate, int point) const override;
  std::vector<GroupRule> groups(const std::shared_ptr<const Mesh>& mesh) const override;
  Grid::Names busiest_groups() const override { return definition_.busiest_groups; }
  std::string describe() const override;
  std::map<std::string, std::string> settings() const override;

 private:
  /// Returns the first grid that has all of these axes, or null if none does.
  [[nodiscard]] const Grid* grid_with(const Grid::Names& axes) const;

  std::optional<std::string> preset_;
  GridDefinition definition_;
  std::vector<Grid> grids_;
  std::vector<GridDefinition::Group> groups_;  ///< includes the group of each axis
};

}  // namespace rankmesh::detail
