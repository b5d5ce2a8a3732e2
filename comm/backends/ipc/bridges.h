#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "rankmesh/comm/backends/common/lazy_communicator.h"
#include "rankmesh/comm/backends/ipc/layout.h"

namespace rankmesh::detail::ipc {

/// The NCCL communicators through which one member reaches the members on other GPUs. There are
/// none if all members share one GPU.
class Bridges {
 public:
  /// Makes the communicators, without connecting them.
  Bridges(const Layout& layout, const ConnectContext& connecting);

  /// Blocks until all members have called it. It connects every bridge now, because a bridge has
  /// more members than the two that a transfer involves.
  void connect(const Deadline& deadline);

  /// Returns the rank that a member of the group has in one of this member's bridges.
  [[nodiscard]] int rank_in(const Layout::Bridge& bridge, int member) const;
  std::shared_ptr<DeviceWork> launch(const Layout::Bridge& bridge, const DeviceLaunch& launch);

  /// Returns the error that NCCL has reported for a bridge. Any thread may call it.
  std::optional<std::string> error();

  void abort();
  void close();

 private:
  struct Connection {
    std::map<int, int> rank_of_member;
    std::shared_ptr<DeviceCommunicator> communicator;
    std::shared_ptr<DeviceWork> last_work;
  };

  std::map<Layout::Bridge, Connection> connections_;
  std::mutex mutex_;    // It guards each `last_work`.
  std::mutex closing_;  // A communicator is aborted and closed by one thread at a time.
};

}  // namespace rankmesh::detail::ipc
