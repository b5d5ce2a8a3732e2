// The runtime's devices and errors.

#include <dlfcn.h>

#include <filesystem>
#include <string>
#include <utility>

#include "rankmesh/tests/simgpu/cuda/device.h"
#include "rankmesh/tests/simgpu/cuda/report.h"

namespace simgpu {
namespace {

thread_local cudaError_t last_error = cudaSuccess;

/// This library is preloaded into every program, so it cannot link libtorch itself.
void load_operators_into_libtorch() {
  if (dlopen("libtorch_cuda.so", RTLD_NOLOAD | RTLD_LAZY) == nullptr) return;
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&load_operators_into_libtorch), &self);
  const auto path = std::filesystem::path(self.dli_fname).replace_filename("libsimgpu_aten.so");
  if (dlopen(path.c_str(), RTLD_NOW) == nullptr) fatal(dlerror());
}

}  // namespace

cudaError_t fail(cudaError_t error) {
  return last_error = error;
}

extern "C" {

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError() {
  return last_error;
}

const char* cudaGetErrorString(cudaError_t error) {
  thread_local std::string text;
  const bool of_capture =
      error >= cudaErrorStreamCaptureUnsupported && error <= cudaErrorStreamCaptureWrongThread;
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  if (error == cudaErrorNotSupported) return "operation not supported";
  if (error == cudaErrorAssert) return "device-side assert triggered";
  text = fmt::format("cudaError_t {}{}", fmt::underlying(error),
                     of_capture ? ", in a stream capture" : "");
  return text.c_str();
}

const char* cudaGetErrorName(cudaError_t error) {
  return cudaGetErrorString(error);
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) {
  return cudaDriverGetVersion(version);
}

/// libtorch asks this before it uses a GPU.
cudaError_t cudaGetDeviceCount(int* count) {
  static std::atomic<bool> loaded = false;
  *count = static_cast<int>(visible_devices().size());
  if (*count == 0) return fail(cudaErrorNoDevice);
  start_cuda();
  if (!loaded.exchange(true)) load_operators_into_libtorch();
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= std::ssize(visible_devices())) return fail(cudaErrorInvalidDevice);
  use_device(current_device() = device);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  *properties = {.name = "Simulated GPU"};
  properties->uuid.bytes[0] = static_cast<char>(visible_devices().at(device));
  properties->pciBusID = visible_devices().at(device);
  properties->totalGlobalMem = device_memory();
  properties->major = 9;
  properties->multiProcessorCount = 1;
  properties->maxThreadsPerBlock = properties->maxThreadsPerMultiProcessor = 1024;
  properties->warpSize = 32;
  return cudaSuccess;
}

/// It has none of the optional features.
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr /*attribute*/, int /*device*/) {
  *value = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int device, int peer) {
  *can = static_cast<int>(device != peer);
  return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int /*peer*/, unsigned /*flags*/) {
  return cudaSuccess;
}

}  // extern "C"
}  // namespace simgpu
