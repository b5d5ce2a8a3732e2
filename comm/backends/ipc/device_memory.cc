#include "rankmesh/comm/backends/ipc/device_memory.h"

#include <cstring>
#include <span>

#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/backends/nccl/work.h"

namespace rankmesh::detail::ipc {

namespace {

DeviceMemory released_by(cudaError_t (*release)(void*), void* start) {
  return {static_cast<std::byte*>(start),
          [release, device = c10::cuda::current_device()](std::byte* memory) {
            // This fails only if the GPU is broken or the process is ending.
            int before = 0;
            if (cudaGetDevice(&before) == cudaSuccess && cudaSetDevice(device) == cudaSuccess) {
              release(memory);
              if (before != device && c10::cuda::hasPrimaryContext(before)) cudaSetDevice(before);
            }
            cudaGetLastError();
          }};
}

}  // namespace

void require_success(cudaError_t result, const char* call) {
  if (result == cudaSuccess) return;
  cudaGetLastError();
  throw std::runtime_error(fmt::format("{} failed: {}", call, cudaGetErrorString(result)));
}

DeviceMemory allocate_memory(std::size_t bytes) {
  void* start = nullptr;
  if (cudaMalloc(&start, bytes) != cudaSuccess) {
    cudaGetLastError();
    c10::cuda::CUDACachingAllocator::emptyCache();
    require_success(cudaMalloc(&start, bytes),
                    fmt::format("cudaMalloc of {} MiB", bytes >> 20).c_str());
  }
  return released_by(cudaFree, start);
}

std::string export_memory(const void* start) {
  cudaIpcMemHandle_t handle{};
  require_success(cudaIpcGetMemHandle(&handle, const_cast<void*>(start)), "cudaIpcGetMemHandle");
  return {reinterpret_cast<const char*>(&handle), sizeof(handle)};
}

DeviceMemory map_memory(const std::string& handle) {
  cudaIpcMemHandle_t parsed{};
  if (handle.size() != sizeof(parsed)) throw std::runtime_error("the IPC handle is malformed");
  std::memcpy(&parsed, handle.data(), sizeof(parsed));
  void* start = nullptr;
  require_success(cudaIpcOpenMemHandle(&start, parsed, cudaIpcMemLazyEnablePeerAccess),
                  "cudaIpcOpenMemHandle");
  return released_by(cudaIpcCloseMemHandle, start);
}

at::Tensor tensor_at(std::byte* start, at::IntArrayRef shape, at::IntArrayRef strides,
                     const at::TensorOptions& options) {
  // Naming the device saves torch from asking CUDA where the memory is.
  return at::for_blob(start, shape)
      .strides(strides)
      .options(options)
      .target_device(options.device())
      .make_tensor();
}

void copy_bytes(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  if (bytes > 0 && to != from)
    check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream));
}

std::string uuid_of(at::Device device) {
  cudaDeviceProp properties{};
  check_cuda(cudaGetDeviceProperties(&properties, device.index()));
  return fmt::format("{:02x}", fmt::join(std::as_bytes(std::span(properties.uuid.bytes)), ""));
}

}  // namespace rankmesh::detail::ipc
