#pragma once

#include <memory>

#include "rankmesh/comm/core/gpu_memory.h"

namespace rankmesh::detail::ipc {

/// These are the methods of GpuMemory that have the same names, for the current GPU.
std::shared_ptr<ExportedMemory> export_storages(const Tensors& tensors);
std::shared_ptr<ExportedMemory> export_buffer(std::int64_t bytes);
std::shared_ptr<MappedMemory> map_export(const std::string& address);

}  // namespace rankmesh::detail::ipc
