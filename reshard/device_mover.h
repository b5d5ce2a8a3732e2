#pragma once

#include <memory>
#include <optional>
#include <set>

#include <c10/core/Event.h>

#include "rankmesh/comm/runtime/group_impl.h"
#include "rankmesh/reshard/same_gpu.h"

namespace rankmesh::detail::reshard {

/// The shards of one run.
struct RunInputs {
  /// If the plan is on the device, these tensors do not keep their memory alive, so that later runs
  /// can use them again.
  std::shared_ptr<const CheckedInputs> shards;
  /// What keeps that memory alive.
  std::shared_ptr<const std::vector<c10::Storage>> storages;
};

/// Carries out one member's part of a plan on its device. It works out the copies within the GPU
/// once, and repeats them in every run that has the same shards.
class DeviceMover {
 public:
  /// `routes` must outlive the mover. `neighbours` are the other members on this member's GPU.
  DeviceMover(std::shared_ptr<GroupImpl> group, const Routes& routes, std::set<int> neighbours,
              std::int64_t buffer_bytes);

  /// Returns whether all members must call share_memory() before a run with these inputs.
  [[nodiscard]] bool must_share_memory(const RunInputs& inputs) const;
  /// Lets the members on each GPU map what they read from each other. Call it from a collective on
  /// the CPU, once the group is connected on the device.
  void share_memory(PrimitiveRunner& runner, const RunInputs& inputs);

  /// Launches a run on the current stream.
  [[nodiscard]] std::shared_ptr<Completion> move(const RunInputs& inputs,
                                                 const CallOptions& options, Blocking blocking);

 private:
  class Launches;

  void prepare(const std::shared_ptr<const CheckedInputs>& shards);
  void move_among_neighbours(Launches& launches);

  const std::shared_ptr<GroupImpl> group_;
  const std::shared_ptr<const GpuMemory> memory_;
  const Routes& routes_;
  const std::set<int> neighbours_;
  const std::int64_t buffer_bytes_;

  // share_memory() sets these. The remote routes are those that go through the communicator.
  std::optional<SameGpuRoutes> same_gpu_;
  Routes remote_;
  Rounds remote_rounds_{0};

  // prepare() sets these.
  std::shared_ptr<const CheckedInputs> prepared_for_;
  bool uses_cpu_ = false;
  CopyList own_;
  CopyList repeats_;
  Tensors padding_;

  /// Runs may be on different streams, and must not use the windows at the same time.
  c10::Event end_of_last_run_;
};

}  // namespace rankmesh::detail::reshard
