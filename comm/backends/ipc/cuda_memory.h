#pragma once

#include <memory>

#include "rankmesh/comm/core/gpu_memory.h"

namespace rankmesh::detail::ipc {

std::shared_ptr<const GpuMemory> cuda_memory(at::Device device);

}  // namespace rankmesh::detail::ipc
