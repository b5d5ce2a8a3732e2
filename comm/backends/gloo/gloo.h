#pragma once

#include "rankmesh/comm/backends/common/provider.h"

namespace rankmesh::detail {

/// For a backend that leaves some of its communicators to Gloo. Every rank calls it.
Connect<HostCommunicator> gloo_connect(const BackendContext& context);

}  // namespace rankmesh::detail
