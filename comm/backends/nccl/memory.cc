#include "rankmesh/comm/backends/nccl/memory.h"

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <fmt/format.h>

#include "rankmesh/comm/backends/nccl/api.h"
#include "rankmesh/control/errors.h"

namespace rankmesh::detail {
namespace {

struct DeviceMemory {
  std::size_t free = 0;
  std::size_t total = 0;
};

DeviceMemory device_memory() {
  const c10::cuda::CUDAStreamCaptureModeGuard beside_captures(cudaStreamCaptureModeRelaxed);
  DeviceMemory memory;
  C10_CUDA_CHECK(cudaMemGetInfo(&memory.free, &memory.total));
  return memory;
}

}  // namespace

void make_room_for_nccl() {
  // Users report that a communicator takes up to 0.7 GB. Emptying the cache waits for the device,
  // so skip it if at least this much is free.
  constexpr std::size_t kEnough = std::size_t{1} << 30;
  if (device_memory().free < kEnough) c10::cuda::CUDACachingAllocator::emptyCache();
}

void throw_if_out_of_memory(const std::exception& failure, const GroupInfo& group) {
  // NCCL's result says only "unhandled cuda error", so look for the words of the two warnings that
  // it logs when an allocation fails.
  const auto has = [](std::string_view text, const char* words) {
    return text.find(words) != std::string_view::npos;
  };
  const char* warning = nccl_api().GetLastError(nullptr);
  if (!has(failure.what(), "unhandled cuda error") ||
      !(has(warning, "out of memory") || has(warning, "Failed to CUDA ")))
    return;
  cudaGetLastError();
  const auto [free, total] = device_memory();
  const std::string finding = fmt::format(
      "{} ran out of GPU memory when NCCL allocated its buffers for {}: {} MiB of {} MiB are free",
      group.describe(group.rank), group.name, free >> 20, total >> 20);
  throw GpuError(finding +
                     ". Use less memory, or set `connect: eager` so that the groups connect " +
                     "before the model is loaded",
                 {Verdict::Cause::kGpuError, {group.ranks[group.rank]}, finding, finding});
}

}  // namespace rankmesh::detail
