#pragma once

#include <nccl.h>

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/tests/simgpu/cuda/device.h"
#include "rankmesh/tests/simgpu/nccl/kernel.h"

namespace simgpu {

/// What an ncclComm_t points at. It is never deleted, so that a late use can be named.
class Communicator {
 public:
  /// What users report of a real one, whatever its size.
  static constexpr std::int64_t kMemory = std::int64_t{512} << 20;

  /// Takes over kMemory that was charged already. Blocks until all members have come. Then see
  /// error().
  Communicator(std::string token, int rank, int size, const ncclConfig_t& config);

  /// Every member calls it. Null for NCCL_SPLIT_NOCOLOR.
  Communicator* split(int color, int key, const ncclConfig_t& config);

  /// Launches one kernel, which runs after the communicator's earlier ones, whatever their streams.
  /// The first use of a channel blocks the host until the other end launches too.
  ncclResult_t launch_kernel(std::vector<Operation> operations, cudaStream_t stream);

  /// A kernel that loses a peer spins until it is aborted. It sets this error only if the members
  /// are on several hosts. Within one they use NVLink, which has no socket to close.
  [[nodiscard]] ncclResult_t error() const { return in_progress_ ? ncclInProgress : error_.load(); }

  /// Runs a call. A non-blocking communicator does that a moment later, on another thread, and is
  /// ncclInProgress until then.
  ncclResult_t call(const std::function<ncclResult_t()>& body);

  /// What suspending frees and copies to pinned host memory: the channels' tables, and the buffers
  /// for peers on NVLink. Under NCCL_CUMEM_ENABLE=0 it is nothing.
  [[nodiscard]] std::int64_t suspendable() const;
  [[nodiscard]] bool is_suspended() const { return suspended_; }
  /// Waits for its kernels, and for the other members.
  ncclResult_t set_suspended(bool on);

  /// Makes its kernels give up, leaving their outputs as they are.
  void abort();
  /// Waits for its kernels, and then until no graph that holds one is left.
  void finalize();
  /// From NCCL 2.31.2, an orderly end waits for the host's other members, and for ever if one of
  /// them has aborted.
  void wait_for_members_to_end();
  /// The memory of a suspended communicator leaks.
  void destroy();

  const int rank;
  const int size;
  const int device = current_device();

 private:
  std::shared_ptr<const Sockets> sockets();
  ncclResult_t connect(const std::vector<Channel>& channels);
  void run(const std::vector<Operation>& operations);

  std::string token_;
  bool blocking_;
  bool over_nvlink_ = false;
  std::atomic<bool> in_progress_ = false;
  int splits_ = 0;
  std::set<Channel> connected_;
  std::atomic<ncclResult_t> error_ = ncclSuccess;
  std::atomic<int> graphs_ = 0;
  std::atomic<bool> suspended_ = false;

  std::mutex mutex_;
  std::shared_ptr<const Sockets> sockets_;  // null once destroyed
  std::shared_ptr<const Marker> last_kernel_;
  std::mutex running_;
};

}  // namespace simgpu
