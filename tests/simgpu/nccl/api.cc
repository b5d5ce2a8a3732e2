// NCCL's functions. Its version and the names of its results are left to the real library.

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <random>
#include <utility>

#include "rankmesh/tests/simgpu/cuda/ledger.h"
#include "rankmesh/tests/simgpu/cuda/report.h"
#include "rankmesh/tests/simgpu/nccl/communicator.h"

namespace simgpu {
namespace {

/// What a thread has asked for since its outermost ncclGroupStart.
struct OpenGroup {
  struct Launch {
    Communicator* communicator;
    cudaStream_t stream;
    std::vector<Operation> operations;
  };

  int depth = 0;
  std::vector<Launch> launches;
  std::vector<Communicator*> aborted;
  std::map<ncclRedOp_t, Factor> factors;  ///< libtorch makes and destroys one around each call
};

thread_local OpenGroup open_group;
std::atomic<const char*> last_error = "";

Communicator& communicator_of(ncclComm_t handle) {
  if (handle == nullptr) fatal("NCCL was given a null communicator");
  return *reinterpret_cast<Communicator*>(handle);
}

ncclResult_t hand_out(Communicator* made, ncclComm_t* handle) {
  *handle = reinterpret_cast<ncclComm_t>(made);
  return made != nullptr ? made->error() : ncclSuccess;
}

ncclResult_t submit(Operation operation, ncclComm_t handle, cudaStream_t stream) {
  if (instant) return ncclSuccess;
  Communicator& communicator = communicator_of(handle);
  if (const auto found = open_group.factors.find(operation.op); found != open_group.factors.end()) {
    operation.factor = found->second;
    operation.op = ncclSum;
  }
  if (operation.peer < 0 || operation.peer >= communicator.size || operation.op >= ncclNumOps ||
      size_of(operation.type) == 0 || (operation.reduces() && !can_reduce(operation.type))) {
    return ncclInvalidArgument;
  }
  if (operation.count == 0 && !operation.is_transfer()) return ncclSuccess;

  ncclGroupStart();
  auto& launches = open_group.launches;
  auto launch = std::ranges::find(launches, &communicator, &OpenGroup::Launch::communicator);
  if (launch == launches.end()) launch = launches.insert(launch, {&communicator, stream});
  if (launch->stream != stream)
    fatal("one communicator on two streams in a group is not simulated");
  launch->operations.push_back(operation);
  return ncclGroupEnd();
}

}  // namespace

extern "C" {

ncclResult_t ncclGroupStart() {
  ++open_group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (open_group.depth == 0) return ncclInvalidUsage;
  if (--open_group.depth > 0) return ncclSuccess;
  for (Communicator* communicator : std::exchange(open_group.aborted, {})) communicator->destroy();
  ncclResult_t result = ncclSuccess;
  for (const OpenGroup::Launch& launch : std::exchange(open_group.launches, {})) {
    result = launch.communicator->call(
        [launch] { return launch.communicator->launch_kernel(launch.operations, launch.stream); });
    if (result != ncclSuccess && result != ncclInProgress) break;
  }
  return result;
}

const char* ncclGetLastError(ncclComm_t /*handle*/) {
  return last_error;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  *id = {};
  fmt::format_to(id->internal, "{:x}{:x}", random(), random());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
  // The other members go on waiting for this one.
  if (!charge(current_device(), Communicator::kMemory)) {
    last_error = "Cuda failure 2 'out of memory'";
    *handle = nullptr;
    return ncclUnhandledCudaError;
  }
  return hand_out(new Communicator(id.internal, rank, size, config != nullptr ? *config : defaults),
                  handle);
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(handle, size, id, rank, nullptr);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* handle, int size, int rank, int /*count*/,
                                      ncclUniqueId* ids, ncclConfig_t* config) {
  return ncclCommInitRankConfig(handle, size, ids[0], rank, config);
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t* handle,
                           ncclConfig_t* config) {
  const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
  return hand_out(communicator_of(parent).split(color, key, config != nullptr ? *config : defaults),
                  handle);
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  communicator_of(handle).finalize();
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  communicator_of(handle).wait_for_members_to_end();
  communicator_of(handle).destroy();
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  if (handle == nullptr) return ncclSuccess;
  ncclGroupStart();
  open_group.aborted.emplace_back(&communicator_of(handle))->abort();
  return ncclGroupEnd();
}

#if NCCL_VERSION_CODE < NCCL_VERSION(2, 29, 7)
enum ncclCommMemStat_t : int {};  // NOLINT(*-enum-size, *-naming)
#endif

// These came with NCCL 2.29.7. They are here for any version, so that both ways are tested.
ncclResult_t ncclCommMemStats(ncclComm_t handle, ncclCommMemStat_t stat, std::uint64_t* value) {
  const Communicator& communicator = communicator_of(handle);
  const std::int64_t suspendable = communicator.suspendable();
  const std::array<std::int64_t, 4> stats = {suspendable, communicator.is_suspended() ? 1 : 0,
                                             Communicator::kMemory - suspendable,
                                             Communicator::kMemory};
  *value = stats.at(stat);
  return ncclSuccess;
}

ncclResult_t ncclCommSuspend(ncclComm_t handle, int flags) {
  if (flags != 1) return ncclInvalidArgument;
  return communicator_of(handle).call([=] { return communicator_of(handle).set_suspended(true); });
}

ncclResult_t ncclCommResume(ncclComm_t handle) {
  return communicator_of(handle).call([=] { return communicator_of(handle).set_suspended(false); });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
  *error = communicator_of(handle).error();
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t handle, int* size) {
  *size = communicator_of(handle).size;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) {
  *rank = communicator_of(handle).rank;
  return ncclSuccess;
}

ncclResult_t ncclMemAlloc(void** pointer, size_t size) {
  return cudaMalloc(pointer, size) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclMemFree(void* pointer) {
  return cudaFree(pointer) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclCommRegister(ncclComm_t /*handle*/, void* buffer, size_t /*size*/,
                              void** registration) {
  *registration = buffer;
  count("registered_buffers");
  return ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t /*handle*/, void* /*registration*/) {
  count("registered_buffers", -1);
  return ncclSuccess;
}

ncclResult_t ncclCommWindowRegister(ncclComm_t handle, void* buffer, size_t size,
                                    ncclWindow_t* window, int /*flags*/) {
  return ncclCommRegister(handle, buffer, size, reinterpret_cast<void**>(window));
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t handle, ncclWindow_t window) {
  return ncclCommDeregister(handle, window);
}

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t residence, ncclComm_t /*handle*/) {
  auto& factors = open_group.factors;
  *op = static_cast<ncclRedOp_t>(factors.empty() ? ncclNumOps : factors.rbegin()->first + 1);
  Factor& factor = factors[*op];
  if (residence == ncclScalarDevice) {
    factor.on_device = scalar;
  } else {
    std::memcpy(factor.value.data(), scalar, size_of(type));
  }
  return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t /*handle*/) {
  return open_group.factors.erase(op) == 1 ? ncclSuccess : ncclInvalidArgument;
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  return submit({Operation::Kind::kAllReduce, input, output, count, type, 0, op}, handle, stream);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t handle, cudaStream_t stream) {
  return submit({Operation::Kind::kReduce, input, output, count, type, root, op}, handle, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t handle, cudaStream_t stream) {
  return submit({Operation::Kind::kReduceScatter, input, output, count, type, 0, op}, handle,
                stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count, ncclDataType_t type,
                           int root, ncclComm_t handle, cudaStream_t stream) {
  return submit({Operation::Kind::kBroadcast, input, output, count, type, root}, handle, stream);
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t handle,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, handle, stream);
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count, ncclDataType_t type,
                           ncclComm_t handle, cudaStream_t stream) {
  return submit({Operation::Kind::kAllGather, input, output, count, type}, handle, stream);
}

ncclResult_t ncclAlltoAll(const void* input, void* output, size_t count, ncclDataType_t type,
                          ncclComm_t handle, cudaStream_t stream) {
  return submit({Operation::Kind::kAllToAll, input, output, count, type}, handle, stream);
}

ncclResult_t ncclSend(const void* input, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  return submit({Operation::Kind::kSend, input, nullptr, count, type, peer}, handle, stream);
}

ncclResult_t ncclRecv(void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t handle,
                      cudaStream_t stream) {
  return submit({Operation::Kind::kRecv, nullptr, output, count, type, peer}, handle, stream);
}

}  // extern "C"
}  // namespace simgpu
