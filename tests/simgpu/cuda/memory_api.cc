// The runtime's memory. Device memory is the host's, and starts out as NaN.

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <vector>

#include "rankmesh/tests/simgpu/cuda/arena.h"
#include "rankmesh/tests/simgpu/cuda/capture.h"
#include "rankmesh/tests/simgpu/cuda/device.h"
#include "rankmesh/tests/simgpu/cuda/launch.h"
#include "rankmesh/tests/simgpu/cuda/ledger.h"
#include "rankmesh/tests/simgpu/cuda/regions.h"

namespace simgpu {
namespace {

cudaError_t allocate(void** pointer, std::size_t size, cudaMemoryType type) {
  constexpr std::size_t kAlignment = 4096;
  // The rest of a large block takes none of the host's memory until it is used.
  constexpr std::size_t kMostFilled = 32 << 20;
  if (const cudaError_t error = check_uncapturable_call()) return error;
  if (!charge(current_device(), type == cudaMemoryTypeDevice ? size : 0))
    return fail(cudaErrorMemoryAllocation);
  *pointer = type == cudaMemoryTypeDevice
                 ? allocate_in_arena(size)
                 : std::aligned_alloc(kAlignment, (size / kAlignment + 1) * kAlignment);
  std::memset(*pointer, 0xff, std::min(size, kMostFilled));
  regions().add(*pointer, {size, type});
  return cudaSuccess;
}

/// Freeing waits for the whole device, which is how it deadlocks with a stuck collective.
cudaError_t release(void* pointer) {
  if (const cudaError_t error = check_uncapturable_call()) return error;
  use_device(current_device());
  if (pointer == nullptr) return cudaSuccess;
  const std::optional<Region> region = regions().remove(pointer);
  if (!region) return fail(cudaErrorInvalidValue);
  synchronize_device(region->device);
  if (region->type == cudaMemoryTypeDevice) {
    charge(region->device, -static_cast<std::int64_t>(region->size));
    free_in_arena(pointer);
  } else {
    std::free(pointer);
  }
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t size) {
  return allocate(pointer, size, cudaMemoryTypeDevice);
}

cudaError_t cudaHostAlloc(void** pointer, size_t size, unsigned /*flags*/) {
  return allocate(pointer, size, cudaMemoryTypeHost);
}

cudaError_t cudaFree(void* pointer) {
  return release(pointer);
}

cudaError_t cudaFreeHost(void* pointer) {
  return release(pointer);
}

cudaError_t cudaHostRegister(void* pointer, size_t size, unsigned /*flags*/) {
  regions().add(pointer, {size, cudaMemoryTypeHost});
  return cudaSuccess;
}

cudaError_t cudaHostUnregister(void* pointer) {
  return regions().remove(pointer) ? cudaSuccess : fail(cudaErrorHostMemoryNotRegistered);
}

cudaError_t cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned /*flags*/) {
  *on_device = on_host;
  return regions().around(on_host).type == cudaMemoryTypeHost ? cudaSuccess
                                                              : fail(cudaErrorInvalidValue);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const Region region = regions().around(pointer);
  void* address = const_cast<void*>(pointer);
  *attributes = {.type = region.type,
                 .device = region.device,
                 .devicePointer = region.type == cudaMemoryTypeUnregistered ? nullptr : address,
                 .hostPointer = region.type == cudaMemoryTypeDevice ? nullptr : address};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* available, size_t* total) {
  *available = device_memory() - memory_in_use(current_device());
  *total = device_memory();
  return cudaSuccess;
}

/// Host memory that is not pinned is read before the call returns, or written before it does.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto pageable = [](const void* host) {
    return regions().around(host).type == cudaMemoryTypeUnregistered;
  };
  if (kind == cudaMemcpyHostToDevice && pageable(from)) {
    const auto* bytes = static_cast<const char*>(from);
    launch(stream, [to, staged = std::vector(bytes, bytes + size)] {
      std::ranges::copy(staged, static_cast<char*>(to));
    });
    return cudaSuccess;
  }
  launch(stream, [=] {
    std::memmove(to, from, size);
    count("bytes_copied", static_cast<std::int64_t>(size));
  });
  return kind == cudaMemcpyDeviceToHost && pageable(to) ? cudaStreamSynchronize(stream)
                                                        : cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  cudaMemcpyAsync(to, from, size, kind, nullptr);
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t size, cudaStream_t stream) {
  launch(stream, [=] { std::memset(pointer, value, size); });
  return cudaSuccess;
}

cudaError_t cudaMemset(void* pointer, int value, size_t size) {
  return cudaMemsetAsync(pointer, value, size, nullptr);
}

}  // extern "C"
}  // namespace simgpu
