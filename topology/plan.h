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

/// Every group of a job, as arithmetic. Building a plan and asking about one rank cost the same for
/// any world size, unless it is packed. Immutable, and cheap to copy. An unknown group name is an
/// ArgumentError.
class Plan {
 public:
  /// `world_size` is the launcher's, less the spares. Where neither it nor the spec says, the world
  /// is the smallest that fits. Throws SpecError.
  explicit Plan(Spec spec, std::optional<int> world_size = std::nullopt);
  /// For a job whose placement is known, which must agree with `cluster`. No rank is moved.
  Plan(Spec spec, const Placement& placement);

  [[nodiscard]] const Spec& spec() const;
  /// The only mesh, or one of `meshes`. Throws ArgumentError if there is no such mesh.
  [[nodiscard]] const Mesh& mesh(std::string_view name = {}) const;
  /// Empty unless the spec has `meshes`.
  [[nodiscard]] std::vector<std::string> mesh_names() const;
  [[nodiscard]] int world_size() const;
  /// How many the launcher starts: the world, and then `runtime.spares`.
  [[nodiscard]] int process_count() const {
    return world_size() + spec().runtime.spares.value_or(0);
  }
  /// Until the job runs, only what `cluster` says.
  [[nodiscard]] const Placement& placement() const;
  /// Under `cluster.placement: pack`, numbers the ranks anew so that every `within` holds, or
  /// throws a SpecError that says why none can. Otherwise it changes nothing.
  [[nodiscard]] Placement pack(const Placement& launched) const;

  /// "rank 5 (tp 1, pp 1)" or, in a packed job, "rank 5 (tp 1, pp 1; launched as 3)"
  [[nodiscard]] std::string describe(GlobalRank rank) const;
  /// The same where the processes have changed, and now sit as in `real`.
  [[nodiscard]] std::string describe(GlobalRank rank, const Placement& real) const;

  /// Built-in groups first. Levels appear one by one, as "hcp.0" and "hcp.1", and the groups of one
  /// of `meshes` as "trainer.tp".
  [[nodiscard]] std::vector<std::string> group_names() const;
  [[nodiscard]] bool has_group(std::string_view name) const;

  /// The group called `name` that holds `rank`, if any does.
  [[nodiscard]] std::optional<Ranks> group_of(std::string_view name, GlobalRank rank) const;
  /// Every group called `name`, ordered by first member. This one visits the whole world.
  [[nodiscard]] std::vector<Ranks> groups(std::string_view name) const;
  void for_each_group(std::string_view name, const std::function<void(const Ranks&)>& visit) const;
  [[nodiscard]] GroupSummary summary(std::string_view name) const;

  /// Completes "NAME is unset, because …" for a rank that has no such group.
  [[nodiscard]] std::string why_unset(std::string_view name) const;
  /// The group whose handle and communicator `name` shares: "dp_cp" for "intra_dp_cp" with one
  /// optimizer instance, and for most groups `name` itself.
  [[nodiscard]] std::string owner_of(std::string_view name) const;
  /// The group's options, with the timeout always set. A level inherits from its list.
  [[nodiscard]] GroupOptions options(std::string_view name) const;

  /// What is valid but likely a mistake: an empty file, and a group such as tp that leaves its
  /// node or domain.
  [[nodiscard]] std::vector<std::string> warnings() const;

  /// The resolved values on which the ranks of a job must agree, by key. Two specs that mean the
  /// same have the same settings, however they are written.
  [[nodiscard]] std::map<std::string, std::string> settings() const;

 private:
  struct State;

  Plan(Spec spec, std::optional<int> world_size, const Placement* real);

  std::shared_ptr<const State> state_;
};

}  // namespace rankmesh
