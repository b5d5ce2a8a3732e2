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
#define RANKMESH_NEED(name) find(api.name, "nccl" #name, true)
#define RANKMESH_WANT(name) find(api.name, "nccl" #name, false)
  RANKMESH_NEED(AllGather);
  RANKMESH_NEED(AllReduce);
  RANKMESH_NEED(Broadcast);
  RANKMESH_NEED(CommGetAsyncError);
  RANKMESH_NEED(GetErrorString);
  RANKMESH_NEED(GetLastError);
  RANKMESH_NEED(GetVersion);
  RANKMESH_NEED(GroupEnd);
  RANKMESH_NEED(GroupStart);
  RANKMESH_NEED(Recv);
  RANKMESH_NEED(RedOpCreatePreMulSum);
  RANKMESH_NEED(RedOpDestroy);
  RANKMESH_NEED(Reduce);
  RANKMESH_NEED(ReduceScatter);
  RANKMESH_NEED(Send);
  RANKMESH_WANT(AlltoAll);
  RANKMESH_WANT(CommMemStats);
  RANKMESH_WANT(CommResume);
  RANKMESH_WANT(CommSuspend);
#undef RANKMESH_WANT
#undef RANKMESH_NEED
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
    // A launch is in progress for microseconds, and connecting for much longer.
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
