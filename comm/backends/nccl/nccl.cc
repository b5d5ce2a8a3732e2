#include "rankmesh/comm/backends/nccl/nccl.h"

#include <mutex>

#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/csrc/distributed/c10d/FlightRecorder.hpp>
#include <torch/csrc/distributed/c10d/HashStore.hpp>

#include "rankmesh/comm/backends/common/provider.h"
#include "rankmesh/comm/backends/nccl/communicator.h"
#include "rankmesh/comm/backends/nccl/flight_record.h"
#include "rankmesh/comm/backends/nccl/torch_backend.h"
#include "rankmesh/comm/backends/nccl/work.h"
#include "rankmesh/control/failure.h"
#include "rankmesh/control/log.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {
namespace {

void prepare_libtorch(const GroupInfo& world) {
  // libtorch takes the rank of the process's first ProcessGroupNCCL to be the global rank. So make
  // one with the right rank first, and never connect it.
  std::ignore = c10::make_intrusive<TorchNcclBackend>(
      CommunicatorSpec{.members = world, .timeout = kMaxTimeout},
      c10::make_intrusive<c10d::HashStore>());
  if (world.rank == 0 && !c10d::getCvarString({"TORCH_NCCL_DEBUG_INFO_PIPE_FILE"}, "").empty()) {
    report_warning(
        "TORCH_NCCL_DEBUG_INFO_PIPE_FILE has no effect on rankmesh's groups. To see what a running "
        "job is doing, use `rankmesh status`.");
  }
}

DeviceFactory nccl_factory(const BackendContext& context, const NcclSubstitute& substitute) {
  static std::once_flag prepared;
  std::call_once(prepared, prepare_libtorch, context.world);
  return [discovery = context.discovery, substitute](const CommunicatorSpec& spec) {
    return nccl_communicator(spec, discovery, substitute);
  };
}

/// Detects a failed kernel. CUDA then returns that error from every call, so it is enough to query
/// an unused event.
class ErrorProbe {
 public:
  explicit ErrorProbe(at::Device device) {
    const c10::cuda::CUDAGuard on_device(device);
    C10_CUDA_CHECK(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
  }
  ErrorProbe(const ErrorProbe&) = delete;
  ErrorProbe& operator=(const ErrorProbe&) = delete;
  ~ErrorProbe() { cudaEventDestroy(event_); }

  [[nodiscard]] std::optional<std::string> error(at::Device device) const {
    int current = 0;
    if (cudaGetDevice(&current) == cudaErrorCudartUnloading) return std::nullopt;
    // On a thread that has not chosen a device, the query would allocate a context on device 0.
    cudaSetDevice(device.index());
    const cudaError_t result = query_event(event_);
    if (current != device.index() && c10::cuda::hasPrimaryContext(current)) cudaSetDevice(current);
    if (result == cudaSuccess || result == cudaErrorCudartUnloading) return std::nullopt;
    return cudaGetErrorString(result);
  }

 private:
  cudaEvent_t event_ = nullptr;
};

Gpu nccl_gpu(at::Device device) {
  const int mode = c10d::getCvarInt(c10d::TORCH_NCCL_ASYNC_ERROR_HANDLING, c10d::SkipCleanUp);
  Gpu::IfUntold if_untold = Gpu::IfUntold::kEndProcess;
  if (mode == c10d::NoHandling) if_untold = Gpu::IfUntold::kWait;
  if (mode == c10d::CleanUpOnly) if_untold = Gpu::IfUntold::kReleaseKernels;
  return {[device, probe = std::make_shared<ErrorProbe>(device)] { return probe->error(device); },
          if_untold};
}

/// Writes libtorch's flight recorder, with our calls added, to where libtorch's own watchdog would
/// write it. Returns within a second.
void dump_flight_recorder(const GroupInfo& world, const DeviceCalls& calls) {
  if (!c10d::getCvarBool({"TORCH_FR_DUMP_ON_TIMEOUT", "TORCH_NCCL_DUMP_ON_TIMEOUT"}, true)) return;
  // Use a thread that can be left behind, because for torch's own groups the dump queries the GPU,
  // which may hang. Stack traces are left out, because they would need the GIL.
  const Thread writer("rankmesh-dump", [world, calls](const std::stop_token& /*stop*/) {
    try {
      cudaSetDevice(world.device.index());
      cudaStreamCaptureMode relaxed = cudaStreamCaptureModeRelaxed;
      cudaThreadExchangeStreamCaptureMode(&relaxed);
      c10d::DebugInfoWriter::getWriter(world.rank)
          .write(add_to_flight_record(c10d::dump_nccl_trace(true, false, false), calls));
    } catch (const std::exception& error) {
      report_error("cannot dump NCCL's flight recorder: " + cause_of(error));
    }
  });
}

}  // namespace

std::optional<std::string> why_no_nccl() {
  if (visible_gpus() == 0)
    return "no GPU is visible; check the driver with nvidia-smi, and CUDA_VISIBLE_DEVICES";
  if (nccl_api().missing.empty()) return std::nullopt;
  return "this libtorch does not export NCCL's " + nccl_api().missing +
         "; use a build that links NCCL as a shared library, as those on PyPI do";
}

int visible_gpus() {
  return c10::cuda::device_count();
}

BackendProvider nccl_backend(
    const std::function<NcclSubstitute(const BackendContext&)>& substitute) {
  const auto factory = [substitute](const BackendContext& context) {
    return nccl_factory(context, substitute(context));
  };
  return {.on_device = factory,
          .why_not = why_no_nccl(),
          .on_failure = dump_flight_recorder,
          .gpu = nccl_gpu};
}

}  // namespace rankmesh::detail
