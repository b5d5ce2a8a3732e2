#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include "rankmesh/comm/types/options.h"

namespace rankmesh::detail {

struct CallHeader;

/// What a backend is asked to do. Its tensors are contiguous, and a reduction's are of a dtype that
/// the backend has. NCCL takes them with any shape and dtype. Every other backend gets them after
/// flatten(), which is the one form that they all get right.
struct Primitive {
  enum class Kind : std::uint8_t {
    kAllReduce,      ///< `input` is `output`
    kReduce,         ///< changes the root's `output` alone, which on the CPU is its `input`
    kBroadcast,      ///< `input` is `output`, except that on a device the root's may differ
    kAllGather,      ///< equal sizes
    kReduceScatter,  ///< equal sizes
    kGather,         ///< equal sizes, from `input` into the root's `pieces`
    kScatter,        ///< equal sizes, from the root's `pieces` into `output`
    kAllToAll,       ///< `send_counts` and `recv_counts` bytes; on a device, see below
    kBarrier,
    kSend,
    kRecv,
  };

  Kind kind;
  at::Tensor input;
  at::Tensor output;
  Tensors pieces;
  int peer = 0;  ///< the root, or the other end
  int tag = 0;
  ReduceOp op;
  std::vector<std::int64_t> send_counts;
  std::vector<std::int64_t> recv_counts;
  /// On the CPU, what the communicator compares between the members before it gives a result. It is
  /// null for the transfers that make up a collective which has been compared as a whole.
  const CallHeader* header = nullptr;

  // On a device alone. An all-to-all there may also leave out its counts, for equal shares.
  at::Tensor factor;  ///< by which each member multiplies its input to a sum
  Tensors arriving;   ///< makes an all-to-all one from `pieces` into these
  bool is_device_barrier = false;

  [[nodiscard]] bool is_transfer() const { return kind == Kind::kSend || kind == Kind::kRecv; }
  /// The tensor that a transfer sends or fills.
  [[nodiscard]] const at::Tensor& transferred() const {
    return kind == Kind::kSend ? input : output;
  }
  [[nodiscard]] bool reduces() const {
    return kind == Kind::kAllReduce || kind == Kind::kReduce || kind == Kind::kReduceScatter;
  }
  [[nodiscard]] bool on_device() const {
    const at::Tensor& tensor = input.defined() ? input : output;
    return tensor.defined() ? !tensor.is_cpu() : is_device_barrier || !arriving.empty();
  }
  /// Makes every tensor one-dimensional and, unless the primitive reduces, a view of its bytes.
  void flatten();
  /// What it comes to in a group of one. Call flatten() first.
  void run_alone() const;
};

/// The memory of a primitive's tensor on the CPU. It is empty if the tensor is undefined.
inline std::span<std::byte> memory_of(const at::Tensor& flat) {
  if (!flat.defined()) return {};
  return {static_cast<std::byte*>(flat.data_ptr()), flat.nbytes()};
}

/// A contiguous tensor's memory, as elements of `dtype` in this shape, from element `offset` on.
/// The view is outside autograd, and does not go through the dispatcher, which would cost as much
/// as the rest of a small call.
at::Tensor view_of_memory(const at::Tensor& contiguous, at::ScalarType dtype, at::IntArrayRef shape,
                          std::int64_t offset = 0);
/// The same in one dimension. A tensor that is in that form already is returned itself.
at::Tensor flat_view(const at::Tensor& contiguous, at::ScalarType dtype);
inline at::Tensor flat_view(const at::Tensor& contiguous) {
  return flat_view(contiguous, contiguous.scalar_type());
}

}  // namespace rankmesh::detail
