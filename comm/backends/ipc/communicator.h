#pragma once

#include <memory>

#include "rankmesh/comm/backends/common/lazy_communicator.h"
#include "rankmesh/comm/backends/ipc/layout.h"
#include "rankmesh/comm/backends/ipc/staging.h"

namespace rankmesh::detail::ipc {

/// Connects a communicator in which some members share a GPU. `staging` is what this member shares
/// with the others on its GPU, and is null if it is alone there.
std::shared_ptr<DeviceCommunicator> connect_communicator(const ConnectContext& connecting,
                                                         const Layout& layout,
                                                         std::unique_ptr<Staging> staging);

/// Returns whether this process has ever made such a communicator.
bool has_communicators();

}  // namespace rankmesh::detail::ipc
