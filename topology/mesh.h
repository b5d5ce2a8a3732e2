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

/// A rank's position in Megatron's dense grid. Ranks along gtp see different data, so `dp` counts
/// them too, as Megatron's data-parallel rank does.
struct Coordinates {
  int tp = 0;
  int cp = 0;
  int dp = 0;
  int pp = 0;

  bool operator==(const Coordinates&) const = default;
};

/// A rank's position in Megatron's expert grid, which covers the same ranks as the dense grid and
/// has the same pipeline stages. `edp` counts the ranks along egtp too.
struct ExpertCoordinates {
  int etp = 0;
  int ep = 0;
  int edp = 0;
  int pp = 0;

  bool operator==(const ExpertCoordinates&) const = default;
};

/// A spec's `mesh` section with every size resolved. It converts between ranks and coordinates.
///
/// All ranks that its methods take and return are job-wide. A method throws ArgumentError if a rank
/// or a coordinate is out of range.
class Mesh {
 public:
  using Axis = detail::Axis;
  struct Sizes {
    /// `world` is the number of ranks in this mesh, which may be fewer than the job has.
    int world, tp, cp, pp, dp, ep, etp, edp, vpp, optimizer_instances;
    int expert_optimizer_instances, gtp, egtp;
  };

  /// Resolves `spec.mesh`. `world_size` is the number of ranks that the launcher started, if there
  /// is a launcher. Throws SpecError if the sizes do not fit.
  explicit Mesh(const Spec& spec, std::optional<int> world_size = std::nullopt);
  /// Resolves one entry of `spec.meshes`, in a job of `world_size` ranks.
  Mesh(const Spec& spec, const NamedMeshSpec& named, std::optional<int> world_size);

  /// Returns the mesh's name in `meshes`, or an empty string if the spec has a single `mesh`.
  [[nodiscard]] const std::string& name() const { return name_; }
  /// Returns the mesh's first rank.
  [[nodiscard]] int offset() const { return offset_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] Ranks ranks() const { return Ranks::range(offset_, size_); }
  [[nodiscard]] bool contains(GlobalRank rank) const {
    return rank.value() >= offset_ && rank.value() - offset_ < size_;
  }

  /// Returns the axes whose coordinates together identify a rank, the fastest-varying one first.
  [[nodiscard]] std::vector<Axis> axes() const;
  /// Returns the axes of the mesh's other grids over the same ranks, such as the expert grid.
  [[nodiscard]] std::vector<Axis> other_axes() const;
  /// Returns the position of `rank` along `axis`.
  [[nodiscard]] int coordinate(const std::string& axis, GlobalRank rank) const;
  /// Returns the first rank that has these coordinates.
  [[nodiscard]] GlobalRank rank_with(const std::vector<std::pair<std::string, int>>& at) const;
  /// Returns the ranks that differ from `rank` only along `axes`, all of which must belong to one
  /// grid. Megatron's grids are the dense one (tp, cp, gtp, dp, pp) and the experts' (etp, ep,
  /// egtp, edp, pp).
  [[nodiscard]] Ranks along(const std::vector<std::string>& axes, GlobalRank rank) const;
  /// Formats the rank's coordinates along the axes that are larger than 1, as in "tp 1, pp 1". The
  /// mesh's name comes first, if it has one.
  [[nodiscard]] std::string place_of(GlobalRank rank) const;

  // The pipeline runs along the axis `pp`, or DeepSpeed's `pipe`. If the mesh has neither,
  // has_stages() is false and the other methods about stages throw ArgumentError.

  [[nodiscard]] bool has_stages() const;
  [[nodiscard]] int stage(GlobalRank rank) const;
  /// These return whether the rank is the first or the last stage of its pipeline. Given a
  /// `virtual_stage`, which must be less than vpp, they return whether that chunk is the first or
  /// the last of the model.
  [[nodiscard]] bool is_first_stage(GlobalRank rank, std::optional<int> virtual_stage = {}) const;
  [[nodiscard]] bool is_last_stage(GlobalRank rank, std::optional<int> virtual_stage = {}) const;
  /// These return the rank's neighbours in its pipeline. They wrap around at the ends, as
  /// interleaved schedules need.
  [[nodiscard]] GlobalRank next_stage(GlobalRank rank) const;
  [[nodiscard]] GlobalRank prev_stage(GlobalRank rank) const;

  // The remaining methods are for a mesh of Megatron's sizes. If the mesh has `axes` or a `preset`,
  // is_megatrons() is false and the others throw ArgumentError.

  [[nodiscard]] bool is_megatrons() const { return megatron_ != nullptr; }
  [[nodiscard]] const Sizes& sizes() const;
  [[nodiscard]] const std::vector<int>& hcp() const;
  /// Returns the sizes that dynamic context parallelism may choose from, in ascending order. The
  /// list is empty if that feature is off.
  [[nodiscard]] const std::vector<int>& dynamic_cp() const;

  [[nodiscard]] Coordinates coordinates(GlobalRank rank) const;
  [[nodiscard]] ExpertCoordinates expert_coordinates(GlobalRank rank) const;
  [[nodiscard]] GlobalRank rank_at(const Coordinates& at) const;
  [[nodiscard]] GlobalRank rank_at_expert(const ExpertCoordinates& at) const;
  /// Divides the rank's `dp_cp` group into runs of `size` members, and returns the run that holds
  /// `rank` together with the tp peers of its members.
  [[nodiscard]] Ranks dynamic_tp_cp(int size, GlobalRank rank) const;
  /// Returns the ranks that share an instance of the distributed optimizer with `rank`.
  [[nodiscard]] Ranks optimizer_instance(GlobalRank rank) const;

  /// For rankmesh's own use. It is not part of the public interface.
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
  const detail::MegatronGrids* megatron_;  ///< `grids_` if those are Megatron's, or else null
  int size_;
};

}  // namespace rankmesh
