#pragma once

#include <memory>

#include "rankmesh/comm/core/communicator.h"

namespace rankmesh::detail {

/// A primitive that a HostCommunicator has started.
class Work {
 public:
  virtual ~Work() = default;

  /// Blocks until the primitive is done, or throws at the deadline. Call it only once.
  virtual void wait(const Deadline& deadline) = 0;
};

/// The result of a start() that has already done all the work.
struct FinishedWork final : Work {
  void wait(const Deadline& /*deadline*/) override {}
};

/// A communicator for tensors in the host's memory.
class HostCommunicator : public Communicator {
 public:
  /// Starts a primitive, which has been flattened. If it has a header, this may block until the
  /// members have compared their headers. If they disagree, either this or the wait for its result
  /// throws CallsDiffer.
  virtual std::unique_ptr<Work> start(const Primitive& primitive, const Deadline& deadline) = 0;

  /// Returns whether a primitive fails by itself when a member that it waits for dies. If not, the
  /// runtime watches for that death on the communicator's behalf.
  [[nodiscard]] virtual bool notices_deaths() const { return true; }
};

using HostFactory = CommunicatorFactory<HostCommunicator>;

}  // namespace rankmesh::detail
