#pragma once

#include <ATen/core/Tensor.h>

#include "rankmesh/comm/types/options.h"

/// Gloo's floating-point minimum and maximum keep or drop a NaN depending on which member has it.
/// So Gloo is given integers instead, which sort like the values, and among which a NaN always
/// wins.
namespace rankmesh::detail {

/// Maps `values` to such integers. `op` must be the minimum or the maximum.
at::Tensor as_ordered_integers(const at::Tensor& values, ReduceOp op);
/// Maps the integers back. The result is float64 if the values were, and float32 otherwise.
at::Tensor from_ordered_integers(const at::Tensor& integers);

}  // namespace rankmesh::detail
