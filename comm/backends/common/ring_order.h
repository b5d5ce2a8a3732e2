#pragma once

#include <cstddef>

#include <c10/util/FunctionRef.h>

#include "rankmesh/comm/core/primitive.h"

namespace rankmesh::detail {

/// Combines the members' values in the same order as Gloo's ring all-reduce. Rounding depends on
/// that order, so a sum has the same bits as on stock torch, however the values were transported.
///
/// The ring cuts the tensor into one chunk for each member. The reduction of chunk `i` starts with
/// the values of member `i - 1`, and continues through the members in descending order.
class RingOrder {
 public:
  /// `whole` is one member's entire input. Only its size and dtype are used.
  RingOrder(const at::Tensor& whole, int members, ReduceOp op);

  /// Reduces the `bytes` bytes that lie at `offset` in the whole tensor, and writes them to `out`.
  /// `values_of` returns a pointer to a member's values for that range.
  ///
  /// `out` may be one member's values. `scratch` holds partial results, and is unused if there are
  /// only two members. It may be the same as `out`, unless `out` is a member's values.
  void reduce(c10::function_ref<const std::byte*(int member)> values_of, std::size_t offset,
              std::size_t bytes, std::byte* scratch, std::byte* out) const;

 private:
  int members_;
  ReduceOp op_;
  at::ScalarType dtype_;
  std::size_t chunk_bytes_;
};

}  // namespace rankmesh::detail
