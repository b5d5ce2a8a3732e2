#pragma once

#include "rankmesh/comm/backends/gloo/gloo.h"
#include "rankmesh/comm/backends/shm/node_layout.h"
#include "rankmesh/comm/backends/shm/segment.h"

namespace rankmesh::detail::shm {

/// Returns the size of the segment that a node with this many members needs for the function below.
std::size_t bytes_across_nodes(int seats);

/// Connects a group that spans nodes. `segment` is the one that this member's node shares.
///
/// The members of a node meet in shared memory, and only the nodes' leaders use Gloo. A call that
/// would be slower that way, or would have other bits, uses Gloo among all members instead. That
/// second communicator is connected by the first such call, or by connect(). A transfer involves
/// only two members, so connect() must come before the first one.
std::shared_ptr<HostCommunicator> connect_across_nodes(const ConnectContext& connecting,
                                                       NodeLayout layout, Segment segment,
                                                       const ConnectGloo& gloo);

}  // namespace rankmesh::detail::shm
