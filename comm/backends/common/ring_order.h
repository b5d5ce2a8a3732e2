#pragma once

#include <cstddef>

#include <c10/util/FunctionRef.h>

#include "rankmesh/comm/core/primitive.h"

namespace rankmesh::detail {

/// The order in which Gloo's ring combines the members' values. Rounding depends on it, so with it
/// a sum has the bits that it has on stock torch, by whatever way the values have come.
///
/// The ring cuts the tensor into a chunk for each member. A chunk starts at the member before its
/// own, and passes down through the ranks.
class RingOrder {
 public:
  RingOrder(const at::Tensor& whole, int members, ReduceOp op);

  /// Each member's values are the `bytes` of the whole from `offset` on. `out` may be one member's,
  /// and `scratch`, which two members do not need, may be `out` if that is none's.
  void reduce(c10::function_ref<const std::byte*(int member)> values_of, std::size_t offset,
              std::size_t bytes, std::byte* scratch, std::byte* out) const;

 private:
  int members_;
  ReduceOp op_;
  at::ScalarType dtype_;
  std::size_t chunk_bytes_;
};

}  // namespace rankmesh::detail
