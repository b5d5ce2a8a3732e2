#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include <c10/core/Stream.h>

#include "rankmesh/comm/runtime/group_impl.h"
#include "rankmesh/reshard/comparison.h"
#include "rankmesh/reshard/inputs.h"
#include "rankmesh/reshard/mover.h"
#include "rankmesh/reshard/staleness.h"

namespace rankmesh::detail::reshard {

/// What stands behind a ReshardPlan. It holds no tensor: each run is given them anew, and compares
/// them with those that it was planned for. If a module has changed, or which shards are tied, the
/// members plan again within that run.
class Resharder : public std::enable_shared_from_this<Resharder> {
 public:
  /// Plans, with the other members.
  Resharder(std::shared_ptr<GroupImpl> group, const Inputs& inputs, const ReshardOptions& options);

  void run(const Inputs& inputs, const CallOptions& options) const;
  [[nodiscard]] std::shared_ptr<Completion> start(const Inputs& inputs,
                                                  const CallOptions& options) const;

  [[nodiscard]] std::int64_t bytes_received() const;
  [[nodiscard]] std::int64_t bytes_sent() const;
  [[nodiscard]] std::int64_t bytes_copied() const;
  [[nodiscard]] std::vector<std::string> unused_sources() const;

 private:
  /// What the members have worked out for one set of shards.
  struct Schedule {
    std::vector<ShardMeta> sources;
    std::vector<ShardMeta> targets;
    Ties ties;
    Routes routes;
    Rounds rounds;
    Usage usage;
  };

  void plan(PrimitiveRunner& runner, const CheckedInputs& checked) const;
  [[nodiscard]] std::shared_ptr<const Schedule> schedule() const;
  [[nodiscard]] std::shared_ptr<const CheckedInputs> inspect(const Inputs& inputs) const;
  [[nodiscard]] Call call_for(const CheckedInputs& shards, const CallOptions& options) const;
  /// Throws the same MismatchError on all, if any has a problem or runs another plan. Otherwise it
  /// plans again if need be, and starts to compare the sources unless they have been found equal.
  [[nodiscard]] std::optional<Comparison> prepare_run(PrimitiveRunner& runner,
                                                      const CheckedInputs& shards) const;
  void throw_problems(PrimitiveRunner& runner, const Problems& own) const;
  void finish_comparison(PrimitiveRunner& runner, const Comparison& comparison) const;
  /// The whole of a run on the CPU.
  [[nodiscard]] Task host_task(const std::shared_ptr<const CheckedInputs>& shards,
                               const CallOptions& options) const;
  void prepare_device_run(const CheckedInputs& shards, const CallOptions& options) const;
  void move(const CheckedInputs& shards, Buffers& buffers, const StartTransfers& start) const;
  /// On the current stream.
  [[nodiscard]] std::shared_ptr<Completion> move_on_device(const CheckedInputs& shards,
                                                           const CallOptions& options,
                                                           Blocking blocking) const;
  [[nodiscard]] std::int64_t bytes_with_others(const std::map<int, Pieces>& routes) const;

  std::shared_ptr<GroupImpl> group_;
  ReshardOptions options_;
  StalenessWatch staleness_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Schedule> schedule_;  // under the mutex

  // Only the group's queue uses these two. The buffers are kept, since fresh pages cost as much as
  // the copy.
  mutable Buffers host_buffers_{at::kCPU};
  mutable bool sources_agree_ = false;

  std::optional<c10::Stream> stream_;  // of start(). The allocator keeps memory for each stream.

  // The same on every member.
  std::int64_t id_ = 0;
  bool on_device_ = false;
};

}  // namespace rankmesh::detail::reshard
