#pragma once

#include "rankmesh/topology/mesh/grids.h"

namespace rankmesh::detail {

/// Megatron's two grids: the dense one, and the experts'.
class MegatronGrids final : public MeshGrids {
 public:
  /// As for resolve_sizes. Throws SpecError.
  MegatronGrids(const Spec& spec, std::optional<int> world_size, bool is_named);

  int size() const override { return sizes.world; }
  std::vector<Grid::Axis> axes() const override;
  std::vector<Grid::Axis> other_axes() const override;
  std::optional<std::string> stage_axis() const override { return "pp"; }
  Grid::Names axis_names() const override;
  Ranks along(const Grid::Names& axes, int point) const override;
  Ranks line(const std::string& coordinate, int point) const override;
  std::vector<GroupRule> groups(const std::shared_ptr<const Mesh>& mesh) const override;
  Grid::Names busiest_groups() const override { return {"tp", "hcp.0"}; }
  std::string describe() const override;
  std::map<std::string, std::string> settings() const override;

  // As in Mesh.
  [[nodiscard]] Ranks dynamic_tp_cp(int size, int point) const;
  [[nodiscard]] Ranks optimizer_instance(int point) const;
  const Mesh::Sizes sizes;
  const std::vector<int> hcp;
  const std::vector<int> dynamic_cp;
  const Grid::Names order;
  const std::vector<int> embedding_stages;
  const std::vector<int> position_embedding_stages;

 private:
  [[nodiscard]] Grid::Names in_expert_grid(const Grid::Names& axes) const;

  Grid dense_;
  Grid expert_;
  /// There are no experts and their grid would move the stages, so `expert_` is the dense grid.
  bool expert_is_dense_ = false;
};

}  // namespace rankmesh::detail
