#pragma once

#include "rankmesh/topology/mesh/grids.h"

namespace rankmesh::detail {

/// Megatron's two grids over the same ranks: one for the dense layers, and one for the experts.
class MegatronGrids final : public MeshGrids {
 public:
  /// The arguments are those of resolve_sizes(). Throws SpecError if the mesh is invalid.
  MegatronGrids(const Spec& spec, std::optional<int> world_size, bool is_named);

  int size() const override { return sizes.world; }
  std::vector<Grid::Axis> axes() const override;
  std::vector<Grid::Axis> other_axes() const override;
  std::optional<std::string> stage_axis() const override { return "pp"; }
  Grid::Names axis_names() const override;
  Ranks along(const Grid::Names& axes, int point) const override;
  Ranks line(const std::string& coordinate, int point) const override;
  std::vector<GroupRule> groups(const std::shared_ptr<const Mesh>& mesh) const override;
  Grid::Names busiest_groups() const override {
    // Otherwise expt_tp has the same members as tp.
    if (sizes.etp != sizes.tp) return {"tp", "hcp.0", "ep", "expt_tp"};
    return {"tp", "hcp.0", "ep"};
  }
  std::string describe() const override;
  std::map<std::string, std::string> settings() const override;

  // The members below are documented in Mesh, which exposes them.
  [[nodiscard]] Ranks dynamic_tp_cp(int size, int point) const;
  [[nodiscard]] Ranks optimizer_instance(int point) const;
  const Mesh::Sizes sizes;
  const std::vector<int> hcp;
  const std::vector<int> dynamic_cp;

 private:
  [[nodiscard]] Grid::Names in_expert_grid(const Grid::Names& axes) const;

  Grid::Names order_;
  std::vector<int> embedding_stages_;
  std::vector<int> position_embedding_stages_;
  Grid dense_;
  Grid expert_;
  /// True if the model has no experts, and an expert grid would put ranks in other pipeline stages
  /// than the dense grid does. `expert_` is then a copy of the dense grid.
  bool expert_is_dense_ = false;
};

}  // namespace rankmesh::detail
