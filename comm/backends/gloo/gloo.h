#pragma once

#include "rankmesh/comm/backends/common/provider.h"

namespace rankmesh::detail {

/// A communicator on Gloo that another backend can use as one of its parts.
class GlooCollectives : public HostCommunicator {
 public:
  /// Runs a collective, and leaves comparing the members' calls to `compare`, which must throw if
  /// they differ. Data may be sent before that is called, but none is waited for.
  virtual void run_compared_by(const std::function<void()>& compare, const Primitive& primitive,
                               const Deadline& deadline) = 0;
};

using ConnectGloo = Connect<GlooCollectives>;

/// Returns the function that connects a Gloo communicator, for a backend that leaves some of its
/// groups to Gloo. Every rank must call it. Throws SetupError if the ranks mix IPv4 and IPv6.
ConnectGloo gloo_connect(const BackendContext& context);

}  // namespace rankmesh::detail
