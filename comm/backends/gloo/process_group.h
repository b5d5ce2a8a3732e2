#pragma once

#include <memory>
#include <mutex>
#include <string>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "rankmesh/comm/backends/common/lazy_communicator.h"

namespace rankmesh::detail {

struct ConnectedGloo {
  c10::intrusive_ptr<c10d::Backend> backend;
  /// The claims to the group's sockets. If the group connects on demand, they cover no other
  /// sockets. Otherwise they include a listener that it shares with other groups.
  std::vector<Claim> sockets;
};

/// Creates and connects the ProcessGroupGloo objects of one rank, without using the job's store.
/// Any thread may call it.
class GlooConnector {
 public:
  /// `address` is the local IP address on which the groups listen.
  explicit GlooConnector(std::string address) : address_(std::move(address)) {}

  /// Blocks until all members have called it. Throws SetupError on every member if one of them has
  /// too few file descriptors.
  ConnectedGloo connect(const ConnectContext& connecting);

 private:
  std::string address_;
  std::mutex mutex_;
  // The Gloo device of the small groups: one event thread and one listening socket.
  std::weak_ptr<void> shared_device_;
};

}  // namespace rankmesh::detail
