#pragma once

#include "rankmesh/comm/core/host_communicator.h"

/// These compare the members' calls on backends whose own messages cannot carry a CallHeader. The
/// headers travel in a separate step, before the primitive.
namespace rankmesh::detail {

/// Checks that the `size` members agree on `primitive`, and throws CallsDiffer if they do not. It
/// exchanges the headers by running header-less primitives on `communicator`. For a collective, it
/// returns only once every member has arrived, so it is also a barrier.
void compare_in_own_step(HostCommunicator& communicator, int size, const Primitive& primitive,
                         const Deadline& deadline);

/// Makes communicators that compare each call on a communicator from `comparing`, and then run it
/// on one from `carrying`. Use it for a backend that may implement only the primitives which the
/// program itself calls, and so cannot be relied on for the comparison.
HostFactory compared_on(HostFactory comparing, HostFactory carrying);

}  // namespace rankmesh::detail
