#pragma once

#include <memory>
#include <optional>

#include "rankmesh/comm/backends/common/lazy_communicator.h"

namespace rankmesh::detail {

/// Makes an NCCL communicator that connects on first use. `discovery` may be empty only if the
/// communicator has a single member, as in a job of one rank.
std::shared_ptr<DeviceCommunicator> nccl_communicator(
    const CommunicatorSpec& spec, const std::optional<PeerDiscovery>& discovery);

}  // namespace rankmesh::detail
