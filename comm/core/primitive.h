#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

#include "rankmesh/comm/types/options.h"

namespace rankmesh::detail {

struct CallHeader;

/// One step that an operation asks of a backend. Its tensors are contiguous, and those of a
/// reduction have a dtype that the backend supports. NCCL takes tensors of any shape and dtype.
/// Every other backend gets them after flatten(), because that is the one form which they all
/// handle correctly.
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
  int peer = 0;  ///< The root of a collective, or the other end of a transfer.
  int tag = 0;
  ReduceOp op;
  std::vector<std::int64_t> send_counts;
  std::vector<std::int64_t> recv_counts;
  /// On the CPU, what the communicator compares between the members before it gives a result. It is
  /// null for the transfers that make up a collective which has been compared as a whole.
  const CallHeader* header = nullptr;

  // The next three fields are only for a device. An all-to-all there may also leave out its counts,
  // which means that all shares are equal.
  at::Tensor factor;  ///< Each member multiplies its input to a sum by this.
  Tensors arriving;   ///< If it is set, an all-to-all goes from `pieces` into these.
  bool is_device_barrier = false;

  [[nodiscard]] bool is_transfer() const { return kind == Kind::kSend || kind == Kind::kRecv; }
  /// Returns the tensor that a transfer sends or fills.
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
  /// Carries the primitive out for a group of one member. Call flatten() first.
  void run_alone() const;
};

/// Returns the memory of a primitive's tensor on the CPU. It is empty if the tensor is undefined.
inline std::span<std::byte> memory_of(const at::Tensor& flat) {
  if (!flat.defined()) return {};
  return {static_cast<std::byte*>(flat.data_ptr()), flat.nbytes()};
}

/// Returns a view of a contiguous tensor's memory as elements of `dtype` in this shape, beginning
/// at element `offset`. The view is outside autograd. It is made without the dispatcher, which
/// would cost as much as the rest of a small call.
at::Tensor view_of_memory(const at::Tensor& contiguous, at::ScalarType dtype, at::IntArrayRef shape,
                          std::int64_t offset = 0);
/// Returns such a view with one dimension, or the tensor itself if it already has that form.
at::Tensor flat_view(const at::Tensor& contiguous, at::ScalarType dtype);
inline at::Tensor flat_view(const at::Tensor& contiguous) {
  return flat_view(contiguous, contiguous.scalar_type());
}

}  // namespace rankmesh::detail
