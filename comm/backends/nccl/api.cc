#include "rankmesh/comm/backends/nccl/api.h"

#include <dlfcn.h>

#include <thread>

#include <fmt/format.h>

#include "rankmesh/control/failure.h"

namespace rankmesh::detail {
namespace {

NcclApi look_up_nccl() {
  NcclApi api{};
  const auto find = [&]<typename Function>(Function& function, const char* name, bool is_needed) {
    function = reinterpret_cast<Function>(dlsym(RTLD_DEFAULT, name));
    if (function == nullptr && is_needed) api.missing = name;
  };
#define RANKMESH_REQUIRED(name) find(api.name, "nccl" #name, true)
#define RANKMESH_OPTIONAL(name) find(api.name, "nccl" #name, false)
  RANKMESH_REQUIRED(AllGather);
  RANKMESH_REQUIRED(AllReduce);
  RANKMESH_REQUIRED(Broadcast);
  RANKMESH_REQUIRED(CommGetAsyncError);
  RANKMESH_REQUIRED(GetErrorString);
  RANKMESH_REQUIRED(GetLastError);
  RANKMESH_REQUIRED(GetVersion);
  RANKMESH_REQUIRED(GroupEnd);
  RANKMESH_REQUIRED(GroupStart);
  RANKMESH_REQUIRED(Recv);
  RANKMESH_REQUIRED(RedOpCreatePreMulSum);
  RANKMESH_REQUIRED(RedOpDestroy);
  RANKMESH_REQUIRED(Reduce);
  RANKMESH_REQUIRED(ReduceScatter);
  RANKMESH_REQUIRED(Send);
  RANKMESH_OPTIONAL(AlltoAll);
  RANKMESH_OPTIONAL(CommMemStats);
  RANKMESH_OPTIONAL(CommResume);
  RANKMESH_OPTIONAL(CommSuspend);
#undef RANKMESH_OPTIONAL
#undef RANKMESH_REQUIRED
  if (api.missing.empty()) api.GetVersion(&api.version);
  return api;
}

}  // namespace

const NcclApi& nccl_api() {
  static const NcclApi& api = *new NcclApi(look_up_nccl());
  return api;
}

std::string describe_nccl_failure(ncclResult_t result) {
  const std::string_view last = nccl_api().GetLastError(nullptr);
  return fmt::format("NCCL failed: {}{}{}", nccl_api().GetErrorString(result),
                     last.empty() ? "" : "; its last warning was: ", last);
}

void check_nccl(ncclResult_t result) {
  if (result != ncclSuccess && result != ncclInProgress)
    throw PeerError(describe_nccl_failure(result));
}

void finish_nccl_call(ncclResult_t result, ncclComm_t communicator,
                      const std::atomic<bool>& aborted) {
  if (result == ncclInProgress) {
    // A launch stays in progress for microseconds, so spin at first. Connecting takes much longer.
    constexpr Duration kTimeToSpin(2);
    for (const Deadline spinning(kTimeToSpin); result == ncclInProgress;) {
      if (aborted) throw AbortedError("aborted");
      check_nccl(nccl_api().CommGetAsyncError(communicator, &result));
      if (spinning.expired()) spinning.pause();
      std::this_thread::yield();
    }
  }
  check_nccl(result);
}

}  // namespace rankmesh::detail
