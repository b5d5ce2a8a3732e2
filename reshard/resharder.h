#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include <c10/core/Stream.h>

#include "rankmesh/comm/runtime/group_impl.h"
#include "rankmesh/reshard/comparison.h"
#include "rankmesh/reshard/device_mover.h"
#include "rankmesh/reshard/inputs.h"
#include "rankmesh/reshard/mover.h"
#include "rankmesh/reshard/staleness.h"

namespace rankmesh::detail::reshard {

/// Implements a ReshardPlan. It holds no source or target. Each run is given them again, and
/// compares them with those that were planned for. If a module has changed, or different shards are
/// tied, the members plan again within that run.
///
/// The constructor, run() and start() are collectives of the group. Their errors are those of
/// Group::plan_reshard() and ReshardPlan::run().
class Resharder : public std::enable_shared_from_this<Resharder> {
 public:
  /// Makes the plan together with the other members.
  Resharder(std::shared_ptr<GroupImpl> group, const Inputs& inputs, const ReshardOptions& options);

  /// Checks the inputs of a run, and records any that are stale or have moved to the device.
  [[nodiscard]] RunInputs inspect(const Inputs& inputs) const;
  /// Returns the shards of the last inspect(), if a later run may use them again, and otherwise
  /// null. The caller must know that its tensors have not changed since.
  [[nodiscard]] std::shared_ptr<const CheckedInputs> reusable_shards() const;

  void run(const RunInputs& inputs, const CallOptions& options) const;
  [[nodiscard]] std::shared_ptr<Completion> start(const RunInputs& inputs,
                                                  const CallOptions& options) const;

  [[nodiscard]] bool is_on_device() const { return on_device_; }
  [[nodiscard]] std::int64_t bytes_received() const;
  [[nodiscard]] std::int64_t bytes_sent() const;
  [[nodiscard]] std::int64_t bytes_copied() const;
  [[nodiscard]] std::vector<std::string> unused_sources() const;

 private:
  /// The plan that the members have worked out for one set of shards.
  struct Schedule {
    std::vector<ShardMeta> sources;
    std::vector<ShardMeta> targets;
    Ties ties;
    Routes routes;
    Rounds rounds;
    Usage usage;
    std::set<int> neighbours;
  };

  void plan(PrimitiveRunner& runner, const CheckedInputs& checked) const;
  [[nodiscard]] std::shared_ptr<const Schedule> schedule() const;
  [[nodiscard]] Call call_for(const CheckedInputs& shards, const CallOptions& options) const;
  /// What the members have agreed to do before they move anything.
  struct Preparation {
    /// A started comparison of the sources, unless an earlier run has found them equal.
    std::optional<Comparison> comparison;
    bool shares_memory = false;
  };

  /// Throws the same MismatchError on all members if any has a problem or is running a different
  /// plan. Otherwise it plans again if necessary.
  [[nodiscard]] Preparation prepare_run(PrimitiveRunner& runner, const RunInputs& inputs) const;
  /// Gathers every member's problems, and throws them.
  void throw_problems(PrimitiveRunner& runner, const Problems& own) const;
  void finish_comparison(PrimitiveRunner& runner, const Comparison& comparison) const;
  /// Returns a task that carries out a whole run on the CPU.
  [[nodiscard]] Task host_task(const RunInputs& inputs, const CallOptions& options) const;
  /// Does all of a run on the device that comes before DeviceMover::move().
  void prepare_device_run(const RunInputs& inputs, const CallOptions& options) const;
  [[nodiscard]] std::int64_t bytes_with_others(const std::map<int, Pieces>& routes) const;

  std::shared_ptr<GroupImpl> group_;
  ReshardOptions options_;
  StalenessWatch staleness_;
  mutable std::mutex mutex_;
  /// Guarded by `mutex_`.
  mutable std::shared_ptr<const Schedule> schedule_;
  /// The last inputs on the device that had no problem, and their fingerprint. `mutex_` guards
  /// them.
  mutable std::shared_ptr<const CheckedInputs> reusable_;
  mutable Fingerprint fingerprint_;

  // Only tasks in the group's queue use these two. The buffers are kept between runs, because
  // faulting in fresh pages costs as much as the copy does.
  mutable Buffers host_buffers_{at::kCPU};
  mutable bool sources_agree_ = false;
  /// The inputs that were last found to fit the schedule.
  mutable std::weak_ptr<const CheckedInputs> planned_for_;
  /// It refers to the schedule's routes. A run on the device makes it, and planning destroys it.
  mutable std::optional<DeviceMover> device_mover_;

  /// The stream on which start() works. It is always the same one, because the allocator caches
  /// memory for each stream.
  std::optional<c10::Stream> stream_;

  // These are the same on every member.
  std::int64_t id_ = 0;
  bool on_device_ = false;
};

}  // namespace rankmesh::detail::reshard
