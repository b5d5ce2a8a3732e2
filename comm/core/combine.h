#pragma once

#include <cstddef>
#include <span>

#include <ATen/core/Tensor.h>

#include "rankmesh/comm/types/options.h"

namespace rankmesh::detail {

/// One step of a primitive's reduction. `out` may be either operand.
void combine(at::Tensor out, const at::Tensor& first, const at::Tensor& second, ReduceOp op);
/// The same on the CPU, for memory that is no tensor.
void combine(std::span<std::byte> out, const std::byte* first, const std::byte* second,
             at::ScalarType dtype, ReduceOp op);

}  // namespace rankmesh::detail
