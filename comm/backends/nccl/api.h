#pragma once

#include <nccl.h>

#include <atomic>
#include <cstdint>
#include <string>

namespace rankmesh::detail {

/// The functions of the NCCL that libtorch has loaded. They are looked up at run time, so that both
/// use one library, which may also be newer than the header.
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

  // These are null before NCCL 2.28, and before 2.29.7.
  ncclResult_t (*AlltoAll)(const void*, void*, std::size_t, ncclDataType_t, ncclComm_t,
                           cudaStream_t);
  ncclResult_t (*CommMemStats)(ncclComm_t, int, std::uint64_t*);
  ncclResult_t (*CommResume)(ncclComm_t);
  ncclResult_t (*CommSuspend)(ncclComm_t, int);
  // NOLINTEND(readability-identifier-naming)

  int version = 0;
  std::string missing;  ///< the name of a function that is needed and was not found, if any
};

const NcclApi& nccl_api();

/// NCCL's name for the result, and the last warning that it has logged.
std::string describe_nccl_failure(ncclResult_t result);
/// Throws PeerError unless the call has succeeded or is in progress.
void check_nccl(ncclResult_t result);
/// The same, but where a non-blocking communicator is still at work on the call, it waits for that.
/// Throws AbortedError if `aborted` is set meanwhile.
void finish_nccl_call(ncclResult_t result, ncclComm_t communicator,
                      const std::atomic<bool>& aborted);

}  // namespace rankmesh::detail
