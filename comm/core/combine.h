#pragma once

#include <ATen/core/Tensor.h>

#include "rankmesh/comm/options.h"

namespace rankmesh::detail {

/// One step of a primitive's reduction. `out` may be either operand.
void combine(at::Tensor out, const at::Tensor& first, const at::Tensor& second, ReduceOp op);

}  // namespace rankmesh::detail
