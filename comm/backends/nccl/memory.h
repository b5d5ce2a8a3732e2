#pragma once

#include <exception>

#include "rankmesh/comm/core/call.h"

namespace rankmesh::detail {

/// NCCL allocates from CUDA, and cannot have what torch's cache holds. So if little of the current
/// device's memory is free, this empties that cache. Call it before NCCL allocates: once one member
/// has failed to, the others cannot be brought to try again.
void make_room_for_nccl();

/// If NCCL's `failure` came from a lack of device memory, this throws a GpuError that says so.
void throw_if_out_of_memory(const std::exception& failure, const GroupInfo& group);

}  // namespace rankmesh::detail
