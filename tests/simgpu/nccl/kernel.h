#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "rankmesh/tests/simgpu/nccl/reduction.h"
#include "rankmesh/tests/simgpu/nccl/sockets.h"

namespace simgpu {

/// One call of NCCL's, with NCCL's meaning of `count`.
struct Operation {
  enum class Kind : std::uint8_t {
    kAllReduce,
    kReduce,
    kReduceScatter,
    kBroadcast,
    kAllGather,
    kAllToAll,
    kSend,
    kRecv,
  };

  Kind kind;
  const void* input = nullptr;
  void* output = nullptr;
  std::size_t count = 0;
  ncclDataType_t type = ncclUint8;
  int peer = 0;  ///< the root, or the other end
  ncclRedOp_t op = ncclSum;
  std::optional<Factor> factor;

  [[nodiscard]] bool reduces() const { return kind <= Kind::kReduceScatter; }
  [[nodiscard]] bool is_transfer() const { return kind >= Kind::kSend; }
  /// The size of its larger buffer.
  [[nodiscard]] std::size_t bytes(int members) const;
};

/// The channels that must be connected before these operations can run.
std::vector<Channel> channels_of(std::span<const Operation> operations, int rank, int members);

/// Runs the operations of one launch side by side. Buffers are first touched now.
Sockets::Outcome run_kernel(std::span<const Operation> operations, const Sockets& sockets, int rank,
                            int members);

}  // namespace simgpu
