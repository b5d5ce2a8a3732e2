#pragma once

#include <nccl.h>

#include <atomic>
#include <cstdint>
#include <string>

namespace rankmesh::detail {

/// The functions of the NCCL library that libtorch has loaded. They are looked up at run time, so
/// that we always use the same library as torch, even if it is newer than our header.
struct NcclApi {
  // NOLINTBEGIN(readability-identifier-naming): NCCL's own names, without the prefix
  decltype(&ncclAllGather) AllGather;
  decltype(&ncclAllReduce) AllReduce;
  decltype(&ncclBroadcast) Broadcast;
  decltype(&ncclCommGetAsyncError) CommGetAsyncError;
  decltype(&ncclGetErrorString) GetErrorString;
  decltype(&ncclGetLastError) GetLastError;
  decltype(&ncclGetVersion) GetVersion;
  decltype(&ncclGroupEnd) GroupEnd;
  decltype(&ncclGroupStart) GroupStart;
  decltype(&ncclRecv) Recv;
  decltype(&ncclRedOpCreatePreMulSum) RedOpCreatePreMulSum;
  decltype(&ncclRedOpDestroy) RedOpDestroy;
  decltype(&ncclReduce) Reduce;
  decltype(&ncclReduceScatter) ReduceScatter;
  decltype(&ncclSend) Send;

  // AlltoAll is null before NCCL 2.28, and the other three are null before 2.29.7.
  ncclResult_t (*AlltoAll)(const void*, void*, std::size_t, ncclDataType_t, ncclComm_t,
                           cudaStream_t);
  ncclResult_t (*CommMemStats)(ncclComm_t, int, std::uint64_t*);
  ncclResult_t (*CommResume)(ncclComm_t);
  ncclResult_t (*CommSuspend)(ncclComm_t, int);
  // NOLINTEND(readability-identifier-naming)

  int version = 0;
  std::string missing;  ///< The name of a required function that was not found, or empty.
};

/// Looks the functions up on the first call. Any thread may call it.
const NcclApi& nccl_api();

/// Returns a message with NCCL's name for `result` and the last warning that NCCL has logged.
std::string describe_nccl_failure(ncclResult_t result);
/// Throws PeerError unless `result` means that the call has succeeded or is in progress.
void check_nccl(ncclResult_t result);
/// Like check_nccl(), but if a non-blocking communicator is still working on the call, it waits for
/// the final result. Throws AbortedError if `aborted` is set during that wait.
void finish_nccl_call(ncclResult_t result, ncclComm_t communicator,
                      const std::atomic<bool>& aborted);

}  // namespace rankmesh::detail
