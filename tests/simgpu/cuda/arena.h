#pragma once

#include <cstddef>

namespace simgpu {

/// Device memory is part of one file in memory, so that other processes can map it by CUDA IPC.
void* allocate_in_arena(std::size_t size);
/// Counts "freed_while_mapped" in the ledger if another process maps the memory, which CUDA leaves
/// undefined.
void free_in_arena(void* start);

}  // namespace simgpu
