// CUDA graphs. A launch replays the steps one by one, in the order in which they were captured.

#include "rankmesh/tests/simgpu/cuda/capture.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "rankmesh/tests/simgpu/cuda/device.h"
#include "rankmesh/tests/simgpu/cuda/launch.h"
#include "rankmesh/tests/simgpu/cuda/ledger.h"

namespace simgpu {
namespace {

struct Graph {
  std::vector<Step> steps;
  std::vector<std::shared_ptr<void>> resources;
};

/// What cudaGraph_t and cudaGraphExec_t point at.
using GraphHandle = std::shared_ptr<Graph>;

struct Capture {
  unsigned long long id;
  cudaStreamCaptureMode mode;
  const Stream* origin;
  std::thread::id thread = std::this_thread::get_id();
  GraphHandle* graph = new GraphHandle(std::make_shared<Graph>());
  std::map<const Stream*, std::map<const Stream*, int>> behind;  ///< for each stream in it
  bool spoiled = false;
};

struct Captures {
  std::mutex mutex;
  std::list<Capture> active;
  unsigned long long last_id = 0;

  Capture* of(const Stream& stream) {
    const auto found = std::ranges::find_if(
        active, [&](const Capture& capture) { return capture.behind.contains(&stream); });
    return found == active.end() ? nullptr : &*found;
  }
};

Captures& captures() {
  static auto& all = *new Captures;
  return all;
}

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

GraphHandle& graph_of(void* handle) {
  return *static_cast<GraphHandle*>(handle);
}

}  // namespace

void launch(cudaStream_t stream, Step step) {
  if (instant) return;
  Stream& target = stream_of(stream);
  const std::scoped_lock lock(captures().mutex);
  Capture* capture = captures().of(target);
  if (capture == nullptr) {
    count("kernels");
    return target.enqueue(std::move(step));
  }
  (*capture->graph)->steps.push_back(std::move(step));
  ++capture->behind[&target][&target];
}

bool retain_in_graph(cudaStream_t stream, std::shared_ptr<void> resource) {
  const Stream& target = stream_of(stream);
  const std::scoped_lock lock(captures().mutex);
  Capture* capture = captures().of(target);
  if (capture != nullptr) (*capture->graph)->resources.push_back(std::move(resource));
  return capture != nullptr;
}

std::optional<CapturedPoint> captured_point(const Stream& stream) {
  const std::scoped_lock lock(captures().mutex);
  Capture* capture = captures().of(stream);
  if (capture == nullptr) return std::nullopt;
  return CapturedPoint{capture->id, capture->behind[&stream]};
}

cudaError_t wait_in_capture(const Stream& stream, const CapturedPoint& point) {
  const std::scoped_lock lock(captures().mutex);
  const auto capture = std::ranges::find(captures().active, point.capture, &Capture::id);
  if (capture == captures().active.end()) return fail(cudaErrorInvalidValue);
  std::map<const Stream*, int>& behind = capture->behind[&stream];
  for (const auto& [other, steps] : point.behind) behind[other] = std::max(behind[other], steps);
  return cudaSuccess;
}

cudaError_t check_uncapturable_call() {
  use_device(current_device());
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  cudaError_t result = cudaSuccess;
  const std::scoped_lock lock(captures().mutex);
  for (Capture& capture : captures().active) {
    const bool forbids = capture.thread == std::this_thread::get_id()
                             ? capture.mode != cudaStreamCaptureModeRelaxed
                             : capture.mode == cudaStreamCaptureModeGlobal &&
                                   thread_mode == cudaStreamCaptureModeGlobal;
    if (!forbids) continue;
    capture.spoiled = true;
    result = fail(cudaErrorStreamCaptureUnsupported);
  }
  return result;
}

cudaError_t check_uncapturable_call(const Stream& stream) {
  {
    const std::scoped_lock lock(captures().mutex);
    if (Capture* capture = captures().of(stream)) {
      capture->spoiled = true;
      return fail(cudaErrorStreamCaptureUnsupported);
    }
  }
  return check_uncapturable_call();
}

extern "C" {

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  use_device(current_device());
  std::swap(*mode, thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  if (stream == nullptr) return fail(cudaErrorStreamCaptureUnsupported);
  const Stream& origin = stream_of(stream);
  const std::scoped_lock lock(captures().mutex);
  if (captures().of(origin) != nullptr) return fail(cudaErrorIllegalState);
  captures().active.push_back(
      {.id = ++captures().last_id, .mode = mode, .origin = &origin, .behind = {{&origin, {}}}});
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const Stream& origin = stream_of(stream);
  std::unique_lock lock(captures().mutex);
  const auto found = std::ranges::find(captures().active, &origin, &Capture::origin);
  if (found == captures().active.end()) return fail(cudaErrorIllegalState);
  Capture capture = std::move(*found);
  captures().active.erase(found);
  lock.unlock();

  const bool joined = std::ranges::all_of(capture.behind, [&](auto& entry) {
    return capture.behind[&origin][entry.first] == entry.second[entry.first];
  });
  if (joined && !capture.spoiled) {
    *graph = reinterpret_cast<cudaGraph_t>(capture.graph);
    return cudaSuccess;
  }
  *graph = nullptr;
  delete capture.graph;
  return fail(capture.spoiled ? cudaErrorStreamCaptureInvalidated : cudaErrorStreamCaptureUnjoined);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** /*dependencies*/,
                                     const cudaGraphEdgeData** /*edges*/, size_t* dependencies) {
  const Stream& target = stream_of(stream);
  const std::scoped_lock lock(captures().mutex);
  const Capture* capture = captures().of(target);
  *status = cudaStreamCaptureStatusNone;
  if (capture == nullptr) return cudaSuccess;
  *status = capture->spoiled ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  if (id != nullptr) *id = capture->id;
  if (graph != nullptr) *graph = reinterpret_cast<cudaGraph_t>(capture->graph);
  if (dependencies != nullptr) *dependencies = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  if (nodes != nullptr) return fail(cudaErrorNotSupported);
  *count = graph_of(graph)->steps.size();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  *executable = reinterpret_cast<cudaGraphExec_t>(new GraphHandle(graph_of(graph)));
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  launch(stream, [graph = graph_of(executable)] {
    for (const Step& step : graph->steps) step();
  });
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete &graph_of(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete &graph_of(executable);
  return cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* data, cudaHostFn_t destroy,
                                 unsigned references, unsigned /*flags*/) {
  if (references != 1) return fail(cudaErrorNotSupported);
  *object = reinterpret_cast<cudaUserObject_t>(new std::shared_ptr<void>(data, destroy));
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object,
                                      unsigned references, unsigned flags) {
  if (references != 1 || flags != cudaGraphUserObjectMove) return fail(cudaErrorNotSupported);
  const std::unique_ptr<std::shared_ptr<void>> owned(
      reinterpret_cast<std::shared_ptr<void>*>(object));
  const std::scoped_lock lock(captures().mutex);
  graph_of(graph)->resources.push_back(*owned);
  return cudaSuccess;
}

}  // extern "C"
}  // namespace simgpu
