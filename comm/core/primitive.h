#pragma once

#include <cstdint>
#include <vector>

#include <ATen/core/Tensor.h>

#include "rankmesh/comm/options.h"

namespace rankmesh::detail {

/// What a backend is asked to do, in the one form that every backend gets right: tensors are flat
/// and contiguous, reductions are on a dtype that the backend has, and all else moves as bytes.
struct Primitive {
  enum class Kind : std::uint8_t {
    kAllReduce,      ///< `input` is `output`
    kReduce,         ///< `input` is `output`, and changes on the root alone
    kBroadcast,      ///< `input` is `output`
    kAllGather,      ///< equal sizes
    kReduceScatter,  ///< equal sizes
    kGather,         ///< equal sizes, from `input` into the root's `pieces`
    kScatter,        ///< equal sizes, from the root's `pieces` into `output`
    kAllToAll,       ///< `send_counts` and `recv_counts` elements; on a device, see below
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

  // On a device alone. An all-to-all there may also leave out its counts, for equal shares.
  at::Tensor factor;  ///< by which each member multiplies its input to a sum
  Tensors arriving;   ///< makes an all-to-all one from `pieces` into these

  [[nodiscard]] bool is_transfer() const { return kind == Kind::kSend || kind == Kind::kRecv; }
  [[nodiscard]] bool on_device() const {
    if (!arriving.empty()) return true;
    const at::Tensor& tensor = input.defined() ? input : output;
    return tensor.defined() && !tensor.is_cpu();
  }
  /// What it comes to in a group of one.
  void run_alone() const {
    const at::Tensor& from = kind == Kind::kScatter ? pieces[0] : input;
    const at::Tensor& to = kind == Kind::kGather ? pieces[0] : output;
    if (to.defined() && to.const_data_ptr() != from.const_data_ptr()) to.copy_(from);
    if (factor.defined()) to.mul_(factor);
  }
};

}  // namespace rankmesh::detail
