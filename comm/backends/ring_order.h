#pragma once

#include <cstdint>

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

  /// `values` has, by member, the elements of the whole from `offset` on. All but the `kept` one
  /// are overwritten, and `out` may be that one.
  void reduce(const Tensors& values, int kept, std::int64_t offset, const at::Tensor& out) const;

 private:
  int members_;
  ReduceOp op_;
  std::int64_t chunk_length_;
};

}  // namespace rankmesh::detail
