// The runtime's streams and events.

#include <mutex>
#include <optional>

#include "rankmesh/tests/simgpu/cuda/capture.h"
#include "rankmesh/tests/simgpu/cuda/device.h"
#include "rankmesh/tests/simgpu/cuda/launch.h"
#include "rankmesh/tests/simgpu/cuda/report.h"

namespace simgpu {
namespace {

/// Where an event was last recorded. One that never was counts as complete.
struct Recording {
  std::shared_ptr<const Marker> marker;
  std::optional<CapturedPoint> captured;
};

struct Event {
  int device;
  bool timed;
  std::mutex mutex;
  Recording recording;
};

Event& event_of(cudaEvent_t handle) {
  return *reinterpret_cast<Event*>(handle);
}

Recording recording_of(cudaEvent_t handle) {
  const std::scoped_lock lock(event_of(handle).mutex);
  return event_of(handle).recording;
}

cudaError_t check_device() {
  const cudaError_t error = sticky_error;
  return error == cudaSuccess ? error : fail(error);
}

cudaError_t check_readable(const Recording& recording) {
  if (const cudaError_t error = check_device()) return error;
  return recording.captured ? fail(cudaErrorCapturedEvent) : check_uncapturable_call();
}

}  // namespace

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  if (flags != cudaStreamNonBlocking)
    fatal("streams that synchronize with the default one are not simulated");
  *stream = reinterpret_cast<cudaStream_t>(&new_stream(priority));
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  *priority = stream_of(stream).priority;
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t /*stream*/) {
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (const cudaError_t error = check_uncapturable_call(stream_of(stream))) return error;
  if (const cudaError_t error = check_device()) return error;
  return stream_of(stream).idle() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  Stream& target = stream_of(stream);
  if (const cudaError_t error = check_uncapturable_call(target)) return error;
  if (!target.idle()) target.mark()->wait();
  return check_device();
}

cudaError_t cudaDeviceSynchronize() {
  if (const cudaError_t error = check_uncapturable_call()) return error;
  synchronize_device(current_device());
  return check_device();
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  launch(stream, [=] { function(data); });
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  Stream& target = stream_of(stream);
  const Recording recording = recording_of(event);
  if (recording.captured) return wait_in_capture(target, *recording.captured);
  if (!recording.marker) return cudaSuccess;
  if (captured_point(target)) return fail(cudaErrorStreamCaptureIsolation);
  if (!recording.marker->reached()) target.enqueue([marker = recording.marker] { marker->wait(); });
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  use_device(current_device());
  *event = reinterpret_cast<cudaEvent_t>(
      new Event{.device = current_device(), .timed = (flags & cudaEventDisableTiming) == 0});
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete &event_of(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  Stream& target = stream_of(stream);
  if (target.device != event_of(event).device) return fail(cudaErrorInvalidResourceHandle);
  if (const cudaError_t error = check_device()) return error;
  Recording recording{.captured = captured_point(target)};
  if (!recording.captured && !instant) recording.marker = target.mark();
  const std::scoped_lock lock(event_of(event).mutex);
  event_of(event).recording = std::move(recording);
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  if (flags != cudaEventRecordDefault) fatal("external events are not simulated");
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Recording recording = recording_of(event);
  if (const cudaError_t error = check_readable(recording)) return error;
  return !recording.marker || recording.marker->reached() ? check_device() : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Recording recording = recording_of(event);
  if (const cudaError_t error = check_readable(recording)) return error;
  if (recording.marker) recording.marker->wait();
  return check_device();
}

/// An IPC event stands only for what was recorded before its export, which is how torch uses one.
/// Exporting waits for that, so the imported event is complete from the start.
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t* handle, cudaEvent_t event) {
  *handle = {};
  return cudaEventSynchronize(event);
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t* event, cudaIpcEventHandle_t /*handle*/) {
  return cudaEventCreateWithFlags(event, cudaEventDisableTiming);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const auto from = recording_of(start).marker;
  const auto to = recording_of(end).marker;
  if (!from || !to || !event_of(start).timed || !event_of(end).timed)
    return fail(cudaErrorInvalidResourceHandle);
  if (!from->reached() || !to->reached()) return cudaErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(to->time() - from->time()).count();
  return cudaSuccess;
}

}  // extern "C"
}  // namespace simgpu
