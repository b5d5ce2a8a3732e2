#include "rankmesh/comm/backends/nccl/work.h"

#include <ranges>

#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>

namespace rankmesh::detail {
namespace {

bool has_happened(cudaEvent_t event) {
  const cudaError_t result = query_event(event);
  if (result == cudaErrorNotReady) return false;
  // CUDA unloads as the process exits, and nothing is left to wait for.
  if (result != cudaErrorCudartUnloading) check_cuda(result);
  return true;
}

}  // namespace

cudaError_t query_event(cudaEvent_t event) {
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cudaThreadExchangeStreamCaptureMode(&mode);
  const cudaError_t result = cudaEventQuery(event);
  cudaThreadExchangeStreamCaptureMode(&mode);
  // Clear the error, or torch would report it at its next kernel on this thread.
  if (result != cudaSuccess) cudaGetLastError();
  return result;
}

LaunchState::~LaunchState() {
  for (const auto& [before, after] : std::views::join(unused_)) {
    cudaEventDestroy(before);
    cudaEventDestroy(after);
  }
}

LaunchState::Events LaunchState::take_events(bool timed) {
  Events events;
  {
    const std::scoped_lock lock(mutex_);
    if (std::vector<Events>& unused = unused_[timed ? 1 : 0]; !unused.empty()) {
      events = unused.back();
      unused.pop_back();
      return events;
    }
  }
  const unsigned flags = timed ? cudaEventDefault : cudaEventDisableTiming;
  check_cuda(cudaEventCreateWithFlags(&events.before, flags));
  check_cuda(cudaEventCreateWithFlags(&events.after, flags));
  return events;
}

void LaunchState::give_back(Events events, bool timed) {
  const std::scoped_lock lock(mutex_);
  unused_[timed ? 1 : 0].push_back(events);
}

std::optional<std::string> NcclState::error() {
  const std::unique_lock lock(in_use, std::try_to_lock);
  if (!lock || is_closing) return std::nullopt;
  ncclResult_t result = ncclSuccess;
  nccl_api().CommGetAsyncError(communicator, &result);
  if (result == ncclSuccess || result == ncclInProgress) return std::nullopt;
  return "lost a peer on the GPU: " + describe_nccl_failure(result);
}

void CudaWork::begin(cudaStream_t current, cudaStream_t stream) const {
  check_cuda(cudaEventRecord(events_.before, current));
  if (stream == current) return;
  check_cuda(cudaStreamWaitEvent(stream, events_.before, 0));
  // Record the event again, so that the duration excludes the wait for the stream's earlier
  // launches.
  if (timed_) check_cuda(cudaEventRecord(events_.before, stream));
}

void CudaWork::end(cudaStream_t stream) const {
  check_cuda(cudaEventRecord(events_.after, stream));
}

void CudaWork::order(c10::Stream current, const Deadline& /*deadline*/) {
  // A default stream's handle refers to the current device, so switch to the stream's device.
  int device = 0;
  check_cuda(cudaGetDevice(&device));
  c10::cuda::OptionalCUDAGuard on_device;
  if (device != current.device_index()) on_device.set_index(current.device_index());
  check_cuda(cudaStreamWaitEvent(c10::cuda::CUDAStream(current), events_.after, 0));
}

bool CudaWork::done() {
  if (captured_ || done_) return true;
  return has_happened(events_.after) && (done_ = true);
}

bool CudaWork::reached() {
  return captured_ || has_happened(events_.before);
}

std::optional<std::chrono::nanoseconds> CudaWork::duration() {
  if (!timed_ || captured_) return std::nullopt;
  const c10::cuda::CUDAStreamCaptureModeGuard guard(cudaStreamCaptureModeRelaxed);
  float milliseconds = 0;
  if (cudaEventElapsedTime(&milliseconds, events_.before, events_.after) != cudaSuccess) {
    cudaGetLastError();
    return std::nullopt;
  }
  return std::chrono::duration_cast<std::chrono::nanoseconds>(
      std::chrono::duration<double, std::milli>(milliseconds));
}

}  // namespace rankmesh::detail
