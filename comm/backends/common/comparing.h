#pragma once

#include "rankmesh/comm/core/host_communicator.h"

/// Comparing calls on backends whose own messages cannot carry a CallHeader. Here the headers
/// travel in a step of their own, before the primitive.
namespace rankmesh::detail {

/// Compares the primitive between the `size` members, by primitives that have no header. Throws
/// CallsDiffer. A collective's members have all come by the time it returns.
void compare_in_own_step(HostCommunicator& communicator, int size, const Primitive& primitive,
                         const Deadline& deadline);

/// For a backend that may lack any primitive which the program does not use. Each call is compared
/// on a communicator of `comparing`, and then carried by one of `carrying`.
HostFactory compared_on(HostFactory comparing, HostFactory carrying);

}  // namespace rankmesh::detail
