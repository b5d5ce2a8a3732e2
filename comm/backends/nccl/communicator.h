#pragma once

#include <memory>
#include <optional>

#include "rankmesh/comm/backends/common/provider.h"

namespace rankmesh::detail {

/// Another backend that may take NCCL's place in a communicator, depending on where its members
/// turn out to be. Both functions run on the connecting thread.
struct NcclSubstitute {
  /// Returns what this member tells the others.
  std::function<std::string()> introduce;
  /// Is given what each member told. Returns a connected communicator, or null to use NCCL. All
  /// members must decide alike.
  std::function<std::shared_ptr<DeviceCommunicator>(const ConnectContext&,
                                                    const std::vector<std::string>&)>
      connect;
};

/// Makes an NCCL communicator that connects on first use. `discovery` may be empty only if the
/// communicator has a single member, as in a job of one rank.
std::shared_ptr<DeviceCommunicator> nccl_communicator(
    const CommunicatorSpec& spec, const std::optional<PeerDiscovery>& discovery,
    const std::optional<NcclSubstitute>& substitute = std::nullopt);

/// Returns the backend that uses NCCL wherever the substitute declines.
BackendProvider nccl_backend(
    const std::function<NcclSubstitute(const BackendContext&)>& substitute);

}  // namespace rankmesh::detail
