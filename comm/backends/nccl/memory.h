#pragma once

#include <exception>

#include "rankmesh/comm/core/call.h"

namespace rankmesh::detail {

/// Empties torch's cache of GPU memory if little is free on the current device. NCCL allocates
/// directly from CUDA, so it cannot use what that cache holds. Call this before NCCL allocates:
/// once one member's allocation has failed, there is no way to make the others retry.
void make_room_for_nccl();

/// Throws a GpuError that explains the shortage, if NCCL's `failure` was caused by a lack of GPU
/// memory. Otherwise it does nothing.
void throw_if_out_of_memory(const std::exception& failure, const GroupInfo& group);

}  // namespace rankmesh::detail
