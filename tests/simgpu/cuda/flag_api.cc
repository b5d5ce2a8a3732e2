// The driver's stream memory operations, by which a stream writes a word or waits for one.

#include <cuda.h>

#include <algorithm>
#include <thread>

#include "rankmesh/tests/simgpu/cuda/capture.h"
#include "rankmesh/tests/simgpu/cuda/launch.h"
#include "rankmesh/tests/simgpu/cuda/ledger.h"
#include "rankmesh/tests/simgpu/cuda/regions.h"
#include "rankmesh/tests/simgpu/cuda/report.h"

namespace simgpu {
namespace {

std::atomic_ref<std::uint32_t> flag_at(CUdeviceptr address) {
  auto* word = reinterpret_cast<std::uint32_t*>(address);  // NOLINT(performance-no-int-to-ptr)
  if (regions().around(word).type == cudaMemoryTypeUnregistered)
    fatal("a stream uses a flag in memory that is not registered with CUDA");
  return std::atomic_ref(*word);
}

}  // namespace

// The header turns these names into those that end in _v2.
extern "C" {

CUresult cuStreamWriteValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                              unsigned flags) {
  if (flags != CU_STREAM_WRITE_VALUE_DEFAULT) return CUDA_ERROR_NOT_SUPPORTED;
  if (instant) return CUDA_SUCCESS;
  count("flag_writes");
  stream_of(stream).enqueue([=] {
    if (sticky_error == cudaSuccess) flag_at(address) = value;
  });
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                             unsigned flags) {
  using namespace std::chrono_literals;
  if (flags != CU_STREAM_WAIT_VALUE_GEQ) return CUDA_ERROR_NOT_SUPPORTED;
  if (captured_point(stream_of(stream))) fatal("capturing a wait for a flag is not simulated");
  if (instant) return CUDA_SUCCESS;
  count("flag_waits");
  stream_of(stream).enqueue_in_hardware_queue([=] {
    const Clock::time_point start = Clock::now();
    while (static_cast<std::int32_t>(flag_at(address) - value) < 0 && sticky_error == cudaSuccess)
      std::this_thread::sleep_for(
          std::clamp<Clock::duration>((Clock::now() - start) / 8, 20us, 2ms));
  });
  return CUDA_SUCCESS;
}

}  // extern "C"

}  // namespace simgpu
