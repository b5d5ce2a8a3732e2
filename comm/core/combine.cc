#include "rankmesh/comm/core/combine.h"

#include <ATen/ops/add.h>
#include <ATen/ops/bitwise_and.h>
#include <ATen/ops/bitwise_or.h>
#include <ATen/ops/bitwise_xor.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/minimum.h>
#include <ATen/ops/mul.h>

namespace rankmesh::detail {

void combine(at::Tensor out, const at::Tensor& first, const at::Tensor& second, ReduceOp op) {
  switch (op.kind()) {
    case ReduceOp::kProduct:
      return void(at::mul_out(out, first, second));
    case ReduceOp::kMin:
      return void(at::minimum_out(out, first, second));
    case ReduceOp::kMax:
      return void(at::maximum_out(out, first, second));
    case ReduceOp::kBitAnd:
      return void(at::bitwise_and_out(out, first, second));
    case ReduceOp::kBitOr:
      return void(at::bitwise_or_out(out, first, second));
    case ReduceOp::kBitXor:
      return void(at::bitwise_xor_out(out, first, second));
    default:
      at::add_out(out, first, second);
  }
}

}  // namespace rankmesh::detail
