#include "rankmesh/tests/simgpu/cuda/device.h"

#include <unistd.h>

#include <cstdlib>
#include <mutex>
#include <sstream>
#include <string>

#include "rankmesh/tests/simgpu/cuda/ledger.h"
#include "rankmesh/tests/simgpu/cuda/report.h"

namespace simgpu {
namespace {

struct Context {
  std::mutex mutex;
  std::vector<Stream*> streams;  ///< the default one first; empty until the device is used
  std::atomic<std::int64_t> memory = 0;
};

Context& context_of(int device) {
  static auto& contexts = *new std::vector<Context>(visible_devices().size());
  return contexts.at(device);
}

}  // namespace

std::atomic<cudaError_t> sticky_error = cudaSuccess;
std::atomic<bool> instant = false;

extern "C" void simgpu_set_instant(bool on) {
  instant = on;
}

std::int64_t device_memory() {
  const char* mebibytes = std::getenv("SIMGPU_MEMORY_MIB");
  return (mebibytes != nullptr ? std::stoll(mebibytes) : 80LL << 10) << 20;
}

int machine_devices() {
  const char* devices = std::getenv("SIMGPU_DEVICES");
  return devices != nullptr ? std::stoi(devices) : 8;
}

const std::vector<int>& visible_devices() {
  static const auto& visible = *new std::vector<int>([] {
    std::vector<int> devices;
    const char* listed = std::getenv("CUDA_VISIBLE_DEVICES");
    std::istringstream in(listed != nullptr ? listed : "");
    // As in CUDA, the list ends at its first invalid entry.
    for (int device = 0; in >> device && device >= 0 && device < machine_devices(); in.ignore())
      devices.push_back(device);
    for (int device = 0; listed == nullptr && device < machine_devices(); ++device)
      devices.push_back(device);
    return devices;
  }());
  return visible;
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

void start_cuda() {
  static const pid_t kOwner = getpid();
  if (getpid() != kOwner) fatal("CUDA cannot be used in a child that was forked after it started");
}

void use_device(int device) {
  start_cuda();
  Context& context = context_of(device);
  const std::scoped_lock lock(context.mutex);
  if (!context.streams.empty()) return;
  context.streams.push_back(new Stream(device, 0));
  count("contexts");
}

bool has_context(int device) {
  Context& context = context_of(device);
  const std::scoped_lock lock(context.mutex);
  return !context.streams.empty();
}

bool charge(int device, std::int64_t bytes) {
  use_device(device);
  std::atomic<std::int64_t>& memory = context_of(device).memory;
  if (memory.fetch_add(bytes) + bytes > device_memory()) {
    memory -= bytes;
    return false;
  }
  count("memory", bytes);
  return true;
}

std::int64_t memory_in_use(int device) {
  use_device(device);
  return context_of(device).memory;
}

Stream& new_stream(int priority) {
  use_device(current_device());
  Context& context = context_of(current_device());
  const std::scoped_lock lock(context.mutex);
  return *context.streams.emplace_back(new Stream(current_device(), priority));
}

Stream& stream_of(cudaStream_t handle) {
  if (handle == cudaStreamPerThread) fatal("the per-thread default stream is not simulated");
  if (handle != nullptr && handle != cudaStreamLegacy) return *reinterpret_cast<Stream*>(handle);
  use_device(current_device());
  Context& context = context_of(current_device());
  const std::scoped_lock lock(context.mutex);
  return *context.streams.front();
}

void synchronize_device(int device) {
  use_device(device);
  Context& context = context_of(device);
  std::vector<std::shared_ptr<const Marker>> markers;
  {
    const std::scoped_lock lock(context.mutex);
    for (Stream* stream : context.streams) {
      if (!stream->idle()) markers.push_back(stream->mark());
    }
  }
  for (const auto& marker : markers) marker->wait();
}

}  // namespace simgpu
