#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <memory>
#include <string>

#include <ATen/core/Tensor.h>

namespace rankmesh::detail::ipc {

/// Memory on the current GPU that several processes can map. The last copy frees or unmaps it,
/// which waits for the GPU.
using DeviceMemory = std::shared_ptr<std::byte>;

/// These three throw a std::runtime_error that says why this process cannot do it.
///
/// The memory comes from cudaMalloc, because what torch's allocator returns cannot be exported this
/// way if it uses expandable segments.
DeviceMemory allocate_memory(std::size_t bytes);
/// Returns what another process passes to map_memory(). `start` is what cudaMalloc returned.
std::string export_memory(const void* start);
DeviceMemory map_memory(const std::string& handle);

/// Throws a std::runtime_error that names the call, unless it succeeded. It clears CUDA's last
/// error, which torch would otherwise report at its next kernel.
void require_success(cudaError_t result, const char* call);

/// Returns a tensor that refers to memory which it does not own.
at::Tensor tensor_at(std::byte* start, at::IntArrayRef shape, at::IntArrayRef strides,
                     const at::TensorOptions& options);

/// Enqueues a copy within the GPU, unless there is nothing to do.
void copy_bytes(void* to, const void* from, std::size_t bytes, cudaStream_t stream);

inline const std::byte* bytes_to_read(const at::Tensor& tensor) {
  return static_cast<const std::byte*>(tensor.const_data_ptr());
}

inline std::byte* bytes_to_write(const at::Tensor& tensor) {
  return static_cast<std::byte*>(tensor.mutable_data_ptr());
}

/// Returns the UUID of a GPU, which is the same in all processes, whatever its index is in each.
std::string uuid_of(at::Device device);

}  // namespace rankmesh::detail::ipc
