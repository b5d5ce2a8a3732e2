#include "rankmesh/comm/backends/nccl/offload.h"

#include <dlfcn.h>

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/NCCLUtils.hpp>

#include "rankmesh/control/errors.h"

namespace rankmesh::detail {
namespace {

// NCCL_SUSPEND_MEM and ncclStatGpuMemSuspend, which older headers lack.
constexpr int kSuspendMemory = 1;
constexpr int kSuspendableBytes = 0;

template <typename... Arguments>
ncclResult_t call_nccl(const char* name, Arguments... arguments) {
  auto* function = reinterpret_cast<ncclResult_t (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name));
  return function != nullptr ? function(arguments...) : ncclInvalidUsage;
}

void require_success(const char* name, auto... arguments) {
  if (const ncclResult_t result = call_nccl(name, arguments...); result != ncclSuccess)
    throw PeerError(fmt::format("{} failed: {}", name, c10d::ncclGetErrorWithVersion(result)));
}

}  // namespace

std::optional<std::uint64_t> suspendable_bytes(void* communicator) {
  std::uint64_t bytes = 0;
  if (call_nccl("ncclCommMemStats", communicator, kSuspendableBytes, &bytes) != ncclSuccess)
    return std::nullopt;
  return bytes;
}

void suspend_nccl(void* communicator) {
  require_success("ncclCommSuspend", communicator, kSuspendMemory);
}

void resume_nccl(void* communicator) {
  require_success("ncclCommResume", communicator);
}

}  // namespace rankmesh::detail
