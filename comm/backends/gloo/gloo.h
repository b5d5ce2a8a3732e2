#pragma once

#include "rankmesh/comm/backends/common/provider.h"

namespace rankmesh::detail {

/// Returns the function that connects a Gloo communicator, for a backend that leaves some of its
/// groups to Gloo. Every rank must call it. Throws SetupError if the ranks mix IPv4 and IPv6.
Connect<HostCommunicator> gloo_connect(const BackendContext& context);

}  // namespace rankmesh::detail
