#include "rankmesh/comm/backends/gloo/nan_order.h"

#include <limits>

#include <ATen/ops/where.h>

namespace rankmesh::detail {
namespace {

std::int64_t largest_of(const at::Tensor& integers) {
  return integers.scalar_type() == at::kLong ? std::numeric_limits<std::int64_t>::max()
                                             : std::numeric_limits<std::int32_t>::max();
}

/// Read as integers, negative floats are in the reverse of their numeric order. This flips that
/// order, and is its own inverse.
at::Tensor reverse_negatives(const at::Tensor& bits) {
  return at::where(bits.lt(0), bits.bitwise_xor(largest_of(bits)), bits);
}

}  // namespace

at::Tensor as_ordered_integers(const at::Tensor& values, ReduceOp op) {
  const at::Tensor bits = values.scalar_type() == at::kDouble
                              ? values.view(at::kLong)
                              : values.to(at::kFloat).view(at::kInt);
  // The largest and the smallest integer both convert back to a NaN.
  const std::int64_t winner = op == ReduceOp::kMax ? largest_of(bits) : -largest_of(bits) - 1;
  return reverse_negatives(bits).masked_fill_(values.isnan(), winner);
}

at::Tensor from_ordered_integers(const at::Tensor& integers) {
  return reverse_negatives(integers).view(integers.scalar_type() == at::kLong ? at::kDouble
                                                                              : at::kFloat);
}

}  // namespace rankmesh::detail
