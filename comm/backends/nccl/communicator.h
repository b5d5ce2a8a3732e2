#pragma once

#include <memory>
#include <optional>

#include "rankmesh/comm/backends/common/lazy_communicator.h"

namespace rankmesh::detail {

/// A communicator on NCCL that connects on first use. A job of one rank has no `discovery`.
std::shared_ptr<DeviceCommunicator> nccl_communicator(
    const CommunicatorSpec& spec, const std::optional<PeerDiscovery>& discovery);

}  // namespace rankmesh::detail
