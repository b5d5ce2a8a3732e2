#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/topology/mesh.h"
#include "rankmesh/topology/placement.h"
#include "rankmesh/topology/ranks.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh {

/// Describes every group of a job, without starting or connecting anything.
///
/// Groups are computed on demand, so building a plan and asking about one rank cost the same for
/// any world size, unless `cluster.placement` is `pack`. A plan is immutable and cheap to copy. A
/// method throws ArgumentError if it is given the name of a group that does not exist.
class Plan {
 public:
  /// Validates `spec`, and throws SpecError if it describes an impossible job. `world_size` is the
  /// number of processes that the launcher started, not counting spares. If neither it nor the spec
  /// gives a size, the plan has the smallest world that fits.
  explicit Plan(Spec spec, std::optional<int> world_size = std::nullopt);
  /// Plans a job whose placement is already known. No rank is renumbered. Throws SpecError if the
  /// placement contradicts the spec's `cluster` section.
  Plan(Spec spec, const Placement& placement);

  [[nodiscard]] const Spec& spec() const;
  /// Returns the spec's single mesh, or the entry of `meshes` called `name`. Throws ArgumentError
  /// if there is no such mesh.
  [[nodiscard]] const Mesh& mesh(std::string_view name = {}) const;
  /// Returns the names in `meshes`. The list is empty if the spec has a single `mesh`.
  [[nodiscard]] std::vector<std::string> mesh_names() const;
  [[nodiscard]] int world_size() const;
  /// Returns how many processes the launcher must start: the world size plus `runtime.spares`.
  [[nodiscard]] int process_count() const {
    return world_size() + spec().runtime.spares.value_or(0);
  }
  /// Returns where the ranks run. Before the job starts, this is only what `cluster` says.
  [[nodiscard]] const Placement& placement() const;
  /// With `cluster.placement: pack`, renumbers the ranks of `launched` so that every `within`
  /// holds, or throws a SpecError that explains why no numbering works. Otherwise returns
  /// `launched` unchanged.
  [[nodiscard]] Placement pack(const Placement& launched) const;

  /// Describes a rank for a message, as in "rank 5 (tp 1, pp 1)". In a packed job the text is "rank
  /// 5 (tp 1, pp 1; launched as 3)".
  [[nodiscard]] std::string describe(GlobalRank rank) const;
  /// Like the above, for a job in which processes have been replaced and are now placed as in
  /// `real`.
  [[nodiscard]] std::string describe(GlobalRank rank, const Placement& real) const;

  /// Returns the names of all groups, the built-in ones first. Each level of a list has its own
  /// name, such as "hcp.0" and "hcp.1". A group of one of `meshes` has a name such as "trainer.tp".
  [[nodiscard]] std::vector<std::string> group_names() const;
  [[nodiscard]] bool has_group(std::string_view name) const;

  /// Returns the members of the group called `name` that holds `rank`, or nothing if the rank is in
  /// no such group.
  [[nodiscard]] std::optional<Ranks> group_of(std::string_view name, GlobalRank rank) const;
  /// Returns every group called `name`, ordered by first member. The cost grows with the world
  /// size.
  [[nodiscard]] std::vector<Ranks> groups(std::string_view name) const;
  /// Visits the same groups as groups() returns, without storing them all.
  void for_each_group(std::string_view name, const std::function<void(const Ranks&)>& visit) const;
  /// Returns the number and the sizes of the groups called `name`.
  [[nodiscard]] GroupSummary summary(std::string_view name) const;

  /// Explains why a rank has no such group. The text completes "NAME is unset, because …".
  [[nodiscard]] std::string why_unset(std::string_view name) const;
  /// Returns the group whose handle and communicator `name` shares. For most groups that is `name`
  /// itself. With one optimizer instance, for example, the owner of "intra_dp_cp" is "dp_cp".
  [[nodiscard]] std::string owner_of(std::string_view name) const;
  /// Returns the group's options, in which the timeout is always set. A level such as "hcp.0"
  /// inherits the options of its list.
  [[nodiscard]] GroupOptions options(std::string_view name) const;

  /// Returns a warning for each thing that is valid but probably a mistake: an empty spec file, or
  /// a group with heavy traffic, such as tp, that crosses nodes or domains.
  [[nodiscard]] std::vector<std::string> warnings() const;

  /// Returns the resolved values that all ranks of a job must agree on, by key. Two specs that mean
  /// the same have the same settings, however they are written.
  [[nodiscard]] std::map<std::string, std::string> settings() const;

 private:
  struct State;

  Plan(Spec spec, std::optional<int> world_size, const Placement* real);

  std::shared_ptr<const State> state_;
};

}  // namespace rankmesh
