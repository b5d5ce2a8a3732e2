// Compiled kernels cannot run here. They are registered so that a launch can name one. The only
// one that is simulated is that of torch.cuda._sleep, which stands for a kernel that hangs.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "rankmesh/tests/simgpu/cuda/launch.h"
#include "rankmesh/tests/simgpu/cuda/report.h"

namespace simgpu {
namespace {

using Kernel = std::pair<const void*, const char*>;

std::vector<Kernel>& kernels() {
  static auto& all = *new std::vector<Kernel>;
  return all;
}

thread_local cudaStream_t configured_stream = nullptr;

cudaError_t launch_compiled(const void* function, void** arguments, cudaStream_t stream) {
  const auto found = std::ranges::find(kernels(), function, &Kernel::first);
  const std::string_view name = found == kernels().end() ? "its name is unknown" : found->second;
  if (name.find("spin_kernel") == std::string_view::npos)
    fatal(fmt::format("a real kernel was launched, and simulated GPUs cannot run it: {}", name));
  // Its argument is a number of cycles, and the clock runs at 2 GHz.
  const std::chrono::nanoseconds time(*static_cast<const std::int64_t*>(arguments[0]) / 2);
  launch(stream, [time] { std::this_thread::sleep_for(time); });
  return cudaSuccess;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): what nvcc's generated code calls
extern "C" {

void** __cudaRegisterFatBinary(void* binary) {
  return static_cast<void**>(binary);
}
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void** /*binary*/, const char* function, const char* name) {
  kernels().emplace_back(function, name);
}

unsigned __cudaPushCallConfiguration(dim3 /*grid*/, dim3 /*block*/, size_t /*shared*/,
                                     cudaStream_t stream) {
  configured_stream = stream;
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* /*grid*/, dim3* /*block*/, size_t* /*shared*/,
                                       cudaStream_t* stream) {
  *stream = configured_stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 /*grid*/, dim3 /*block*/, void** arguments,
                               size_t /*shared*/, cudaStream_t stream) {
  return launch_compiled(kernel, arguments, stream);
}

cudaError_t cudaLaunchKernel(const void* function, dim3 /*grid*/, dim3 /*block*/, void** arguments,
                             size_t /*shared*/, cudaStream_t stream) {
  return launch_compiled(function, arguments, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* function,
                                void** arguments) {
  return launch_compiled(function, arguments, config->stream);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
}  // namespace simgpu
