#pragma once

#include <ATen/core/Tensor.h>

#include "rankmesh/comm/types/options.h"

/// Gloo's own minimum and maximum drop a NaN or keep it, depending on which member has it. So it is
/// given integers in the order of the floating-point values, among which a NaN always wins.
namespace rankmesh::detail {

at::Tensor as_ordered_integers(const at::Tensor& values, ReduceOp op);
/// The values come back as float32, or as float64 if they were that.
at::Tensor from_ordered_integers(const at::Tensor& integers);

}  // namespace rankmesh::detail
