#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/grid.h"
#include "rankmesh/topology/ranks.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh {

/// A rank's place in the dense grid. Ranks along gtp have different data, so `dp` counts them too,
/// as Megatron's data-parallel rank does.
struct Coordinates {
  int tp = 0;
  int cp = 0;
  int dp = 0;
  int pp = 0;

  bool operator==(const Coordinates&) const = default;
};

/// A rank's place in the expert grid, which covers the same ranks and has the same stages.
/// `edp` counts egtp too.
struct ExpertCoordinates {
  int etp = 0;
  int ep = 0;
  int edp = 0;
  int pp = 0;

  bool operator==(const ExpertCoordinates&) const = default;
};

/// The `mesh` section with every size resolved, and the geometry that follows from it. A rank or
/// coordinate out of range is an ArgumentError.
class Mesh {
 public:
  struct Sizes {
    /// `world` counts this mesh's ranks.
    int world, tp, cp, pp, dp, ep, etp, edp, vpp, optimizer_instances;
    int expert_optimizer_instances, gtp, egtp;
  };

  /// `world_size` is the launcher's, if there is one. Throws SpecError.
  explicit Mesh(const Spec& spec, std::optional<int> world_size = std::nullopt);
  /// One of `spec.meshes`, in a job of `world_size` ranks.
  Mesh(const Spec& spec, const NamedMeshSpec& named, std::optional<int> world_size);

  /// Empty for a spec's only `mesh`.
  [[nodiscard]] const std::string& name() const { return name_; }
  /// Its first rank. The ranks that a mesh takes and gives are job-wide.
  [[nodiscard]] int offset() const { return offset_; }
  [[nodiscard]] Ranks ranks() const { return Ranks::range(offset_, sizes_.world); }
  [[nodiscard]] bool contains(GlobalRank rank) const {
    return rank.value() >= offset_ && rank.value() - offset_ < sizes_.world;
  }

  [[nodiscard]] const Sizes& sizes() const { return sizes_; }
  [[nodiscard]] const std::vector<int>& hcp() const { return hcp_; }
  /// The sizes that dynamic context parallelism may choose, ascending. Empty if it is off.
  [[nodiscard]] const std::vector<int>& dynamic_cp() const { return dynamic_cp_; }
  [[nodiscard]] const std::vector<std::string>& order() const { return order_; }
  [[nodiscard]] const std::vector<int>& embedding_stages() const { return embedding_stages_; }
  [[nodiscard]] const std::vector<int>& position_embedding_stages() const {
    return position_embedding_stages_;
  }

  [[nodiscard]] Coordinates coordinates(GlobalRank rank) const;
  [[nodiscard]] ExpertCoordinates expert_coordinates(GlobalRank rank) const;
  [[nodiscard]] GlobalRank rank_at(const Coordinates& at) const;
  [[nodiscard]] GlobalRank rank_at_expert(const ExpertCoordinates& at) const;

  /// Given a `virtual_stage` (below vpp), whether that chunk is the first or last of the model.
  [[nodiscard]] bool is_first_stage(GlobalRank rank, std::optional<int> virtual_stage = {}) const;
  [[nodiscard]] bool is_last_stage(GlobalRank rank, std::optional<int> virtual_stage = {}) const;
  /// The pipeline neighbours. They wrap around, as interleaved schedules need.
  [[nodiscard]] GlobalRank next_stage(GlobalRank rank) const;
  [[nodiscard]] GlobalRank prev_stage(GlobalRank rank) const;

  /// The ranks that differ from `rank` only along `axes`, which are all of the dense grid (tp, cp,
  /// gtp, dp, pp) or all of the expert grid (etp, ep, egtp, edp, pp).
  [[nodiscard]] Ranks along(const std::vector<std::string>& axes, GlobalRank rank) const;
  /// The run of `size` members of `dp_cp` that holds `rank`, and their tp peers.
  [[nodiscard]] Ranks dynamic_tp_cp(int size, GlobalRank rank) const;
  /// The ranks that share an instance of the distributed optimizer with `rank`.
  [[nodiscard]] Ranks optimizer_instance(GlobalRank rank) const;

  /// "tp 1, pp 1", naming the axes that are larger than 1, after the mesh's name if it has one.
  [[nodiscard]] std::string place_of(GlobalRank rank) const;

 private:
  Mesh(const Spec& spec, std::optional<int> world_size, std::string name, int offset);

  [[nodiscard]] Ranks in_job(const Ranks& points) const;
  [[nodiscard]] int point(GlobalRank rank) const;
  [[nodiscard]] detail::Grid::Names in_expert_grid(const detail::Grid::Names& axes) const;
  [[nodiscard]] int position(const std::string& coordinate, GlobalRank rank) const;
  [[nodiscard]] GlobalRank moved(GlobalRank rank, const std::string& coordinate, int to) const;

  std::string name_;
  int offset_;
  Sizes sizes_{};
  std::vector<int> hcp_;
  std::vector<int> dynamic_cp_;
  std::vector<std::string> order_;
  std::vector<int> embedding_stages_;
  std::vector<int> position_embedding_stages_;
  detail::Grid dense_;
  detail::Grid expert_;
  /// There are no experts and their grid would move the stages, so `expert_` is the dense grid.
  bool expert_is_dense_ = false;
};

}  // namespace rankmesh
