// Compiled kernels cannot run here. They are registered only so that a launch can name one.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "rankmesh/tests/simgpu/cuda/report.h"

namespace simgpu {
namespace {

using Kernel = std::pair<const void*, const char*>;

std::vector<Kernel>& kernels() {
  static auto& all = *new std::vector<Kernel>;
  return all;
}

[[noreturn]] void refuse_launch(const void* function) {
  const auto found = std::ranges::find(kernels(), function, &Kernel::first);
  fatal(fmt::format("a real kernel was launched, and simulated GPUs cannot run it: {}",
                    found == kernels().end() ? "its name is unknown" : found->second));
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

unsigned __cudaPushCallConfiguration() {
  return 0;
}

cudaError_t __cudaPopCallConfiguration() {
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(cudaKernel_t* /*kernel*/, const void* function) {
  refuse_launch(function);
}

cudaError_t cudaLaunchKernel(const void* function, dim3 /*grid*/, dim3 /*block*/,
                             void** /*arguments*/, size_t /*shared*/, cudaStream_t /*stream*/) {
  refuse_launch(function);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* /*config*/, const void* function,
                                void** /*arguments*/) {
  refuse_launch(function);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
}  // namespace simgpu
