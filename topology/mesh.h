#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "rankmesh/topology/ranks.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh {
namespace detail {
class MeshGrids;
class MegatronGrids;
}  // namespace detail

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
  using Axis = detail::Axis;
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
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] Ranks ranks() const { return Ranks::range(offset_, size_); }
  [[nodiscard]] bool contains(GlobalRank rank) const {
    return rank.value() >= offset_ && rank.value() - offset_ < size_;
  }

  /// Those whose coordinates together name a rank, fastest first.
  [[nodiscard]] std::vector<Axis> axes() const;
  /// Those of the other grids over the same ranks, such as the experts'.
  [[nodiscard]] std::vector<Axis> other_axes() const;
  [[nodiscard]] int coordinate(const std::string& axis, GlobalRank rank) const;
  /// The first rank that has these coordinates.
  [[nodiscard]] GlobalRank rank_with(const std::vector<std::pair<std::string, int>>& at) const;
  /// The ranks that differ from `rank` only along `axes`, which lie in one grid. Megatron's are the
  /// dense one (tp, cp, gtp, dp, pp) and the experts' (etp, ep, egtp, edp, pp).
  [[nodiscard]] Ranks along(const std::vector<std::string>& axes, GlobalRank rank) const;
  /// "tp 1, pp 1", naming the axes that are larger than 1, after the mesh's name if it has one.
  [[nodiscard]] std::string place_of(GlobalRank rank) const;

  // The pipeline runs along the axis `pp`, or DeepSpeed's `pipe`. Without one, these throw.

  [[nodiscard]] bool has_stages() const;
  [[nodiscard]] int stage(GlobalRank rank) const;
  /// Given a `virtual_stage` (below vpp), whether that chunk is the first or last of the model.
  [[nodiscard]] bool is_first_stage(GlobalRank rank, std::optional<int> virtual_stage = {}) const;
  [[nodiscard]] bool is_last_stage(GlobalRank rank, std::optional<int> virtual_stage = {}) const;
  /// The pipeline neighbours. They wrap around, as interleaved schedules need.
  [[nodiscard]] GlobalRank next_stage(GlobalRank rank) const;
  [[nodiscard]] GlobalRank prev_stage(GlobalRank rank) const;

  // The rest is Megatron's, and throws for a mesh with `axes` or a `preset`.

  [[nodiscard]] bool is_megatrons() const { return megatron_ != nullptr; }
  [[nodiscard]] const Sizes& sizes() const;
  [[nodiscard]] const std::vector<int>& hcp() const;
  /// The sizes that dynamic context parallelism may choose, ascending. Empty if it is off.
  [[nodiscard]] const std::vector<int>& dynamic_cp() const;
  [[nodiscard]] const std::vector<std::string>& order() const;
  [[nodiscard]] const std::vector<int>& embedding_stages() const;
  [[nodiscard]] const std::vector<int>& position_embedding_stages() const;

  [[nodiscard]] Coordinates coordinates(GlobalRank rank) const;
  [[nodiscard]] ExpertCoordinates expert_coordinates(GlobalRank rank) const;
  [[nodiscard]] GlobalRank rank_at(const Coordinates& at) const;
  [[nodiscard]] GlobalRank rank_at_expert(const ExpertCoordinates& at) const;
  /// The run of `size` members of `dp_cp` that holds `rank`, and their tp peers.
  [[nodiscard]] Ranks dynamic_tp_cp(int size, GlobalRank rank) const;
  /// The ranks that share an instance of the distributed optimizer with `rank`.
  [[nodiscard]] Ranks optimizer_instance(GlobalRank rank) const;

  /// No part of the public interface.
  [[nodiscard]] const detail::MeshGrids& grids() const { return *grids_; }

 private:
  Mesh(const Spec& spec, std::optional<int> world_size, std::string name, int offset);

  [[nodiscard]] const detail::MegatronGrids& megatron() const;
  [[nodiscard]] Ranks in_job(const Ranks& points) const;
  [[nodiscard]] int point(GlobalRank rank) const;
  [[nodiscard]] Ranks line(const std::string& axis, GlobalRank rank) const;
  [[nodiscard]] Ranks pipeline(GlobalRank rank) const;
  [[nodiscard]] int virtual_stages() const;

  std::string name_;
  int offset_;
  std::shared_ptr<const detail::MeshGrids> grids_;
  const detail::MegatronGrids* megatron_;  // the geometry, if it is one
  int size_;
};

}  // namespace rankmesh
