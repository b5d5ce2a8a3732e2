#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include <c10/core/Stream.h>

#include "rankmesh/comm/runtime/group_impl.h"
#include "rankmesh/reshard/given.h"
#include "rankmesh/reshard/mover.h"
#include "rankmesh/reshard/staleness.h"

namespace rankmesh::detail::reshard {

/// What stands behind a ReshardPlan. It holds no tensor: each run is given them anew, and compares
/// them with those that it was planned for.
class Resharder : public std::enable_shared_from_this<Resharder> {
 public:
  /// Plans, with the other members.
  Resharder(std::shared_ptr<GroupImpl> group, const Given& given, const ReshardOptions& options);

  void run(const Given& given, const CallOptions& options) const;
  [[nodiscard]] std::shared_ptr<Completion> start(const Given& given,
                                                  const CallOptions& options) const;

  [[nodiscard]] std::int64_t bytes_received() const { return bytes_with_others(routes_.receives); }
  [[nodiscard]] std::int64_t bytes_sent() const { return bytes_with_others(routes_.sends); }
  [[nodiscard]] std::int64_t bytes_copied() const;

 private:
  using Shards = std::shared_ptr<const Checked>;

  void plan(Wire& wire, const Checked& checked, std::int64_t buffer_bytes);
  [[nodiscard]] Shards compare(const Given& given) const;
  /// Sees that every member is ready. On the CPU it then moves the shards.
  [[nodiscard]] Task first_task(const Shards& shards, const CallOptions& options) const;
  /// Throws the same MismatchError on all, if any has a problem or runs another plan.
  void see_all_ready(Wire& wire, const Problems& own) const;
  void move(const Checked& shards, Buffers& buffers, const StartTransfers& start) const;
  void move_on_host(const Checked& shards, Wire& wire) const;
  /// On the current stream.
  [[nodiscard]] std::shared_ptr<Completion> move_on_device(const Checked& shards,
                                                           const CallOptions& options,
                                                           Blocking blocking) const;
  [[nodiscard]] std::int64_t bytes_with_others(const std::map<int, Pieces>& routes) const;

  std::shared_ptr<GroupImpl> group_;
  std::vector<Holding> sources_;
  std::vector<Holding> targets_;
  StalenessWatch staleness_;
  Routes routes_;
  // Kept, since fresh pages cost as much as the copy. Only the group's queue uses them.
  mutable Buffers host_buffers_{at::kCPU};
  std::optional<c10::Stream> stream_;  // of start(). The allocator keeps memory for each stream.

  // The same on every member.
  std::int64_t id_ = 0;
  bool on_device_ = false;
  Rounds rounds_{1};
};

}  // namespace rankmesh::detail::reshard
