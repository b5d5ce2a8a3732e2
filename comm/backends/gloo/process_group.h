#pragma once

#include <memory>
#include <mutex>
#include <string>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "rankmesh/comm/backends/common/lazy_communicator.h"

namespace rankmesh::detail {

struct ConnectedGloo {
  c10::intrusive_ptr<c10d::Backend> backend;
  /// If it dials on demand, these cover its sockets and no others. Otherwise it shares a listener.
  std::vector<Claim> sockets;
};

/// Connects one rank's ProcessGroupGloos, without the job's store. Thread-safe.
class GlooConnector {
 public:
  /// They listen on `address`.
  explicit GlooConnector(std::string address) : address_(std::move(address)) {}

  ConnectedGloo connect(const ConnectContext& connecting);

 private:
  std::string address_;
  std::mutex mutex_;
  std::weak_ptr<void> shared_device_;  // an event thread and a listening socket
};

}  // namespace rankmesh::detail
