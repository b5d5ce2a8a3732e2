#pragma once

#include <memory>
#include <optional>

#include <c10/cuda/CUDAStream.h>

#include "rankmesh/comm/backends/ipc/bridges.h"
#include "rankmesh/comm/backends/ipc/collectives.h"
#include "rankmesh/comm/backends/ipc/transfers.h"

namespace rankmesh::detail::ipc {

/// Turns primitives into work on a stream. Members on one GPU meet in its staging memory. Across
/// GPUs, the member in seat 0 takes part in collectives for all on its GPU, and each transfer takes
/// the bridge between its two ends. One thread at a time may call it.
class Launcher {
 public:
  /// `staging` is null if this member is alone on its GPU.
  Launcher(GroupInfo group, Layout layout, Staging* staging, Bridges& bridges);

  /// Enqueues the primitives on `launch.current`, which must be the current stream.
  void enqueue(const DeviceLaunch& launch);

 private:
  void reduce(const Primitive& primitive);
  void broadcast(const Primitive& primitive);
  void all_gather(const Primitive& primitive);
  void transfer(std::vector<Primitive> transfers, bool independent);

  /// Enqueues a collective among the members on this GPU. It must work in place.
  void on_this_gpu(const Primitive& primitive);
  /// Enqueues collectives among the members in seat 0, and does nothing on the others.
  void across_gpus(std::span<const Primitive> primitives);

  const GroupInfo group_;
  const Layout layout_;
  const int gpu_;
  std::optional<Collectives> collectives_;
  std::optional<Transfers> transfers_;
  Bridges& bridges_;
  // These describe the launch in progress.
  const DeviceLaunch* launch_ = nullptr;
  cudaStream_t stream_ = nullptr;
};

}  // namespace rankmesh::detail::ipc
