#pragma once

#include <cstddef>
#include <span>

#include <ATen/core/Tensor.h>

#include "rankmesh/comm/types/options.h"

namespace rankmesh::detail {

/// Computes `out = first op second`, which is one step of a reduction. `out` may be either operand.
void combine(at::Tensor out, const at::Tensor& first, const at::Tensor& second, ReduceOp op);
/// Does the same for plain memory on the CPU.
void combine(std::span<std::byte> out, const std::byte* first, const std::byte* second,
             at::ScalarType dtype, ReduceOp op);

}  // namespace rankmesh::detail
