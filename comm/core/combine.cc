#include "rankmesh/comm/core/combine.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include <ATen/Dispatch.h>
#include <ATen/ops/add.h>
#include <ATen/ops/bitwise_and.h>
#include <ATen/ops/bitwise_or.h>
#include <ATen/ops/bitwise_xor.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/minimum.h>
#include <ATen/ops/mul.h>

namespace rankmesh::detail {
namespace {

/// Up to this many bytes, a plain loop finishes before ATen would have found its kernel.
constexpr std::size_t kLargestLoop = 4 << 10;

template <typename T>
void combine_in_loop(T* out, const T* first, const T* second, std::size_t count, ReduceOp op) {
  // Integers wrap around.
  using Wide = std::conditional_t<std::is_integral_v<T>, std::uint64_t, T>;
  const auto each = [&](const auto& step) {
    std::transform(first, first + count, second, out, [&](T a, T b) { return T(step(a, b)); });
  };
  if (op == ReduceOp::kSum) return each([](Wide a, Wide b) { return a + b; });
  if (op == ReduceOp::kProduct) return each([](Wide a, Wide b) { return a * b; });
  if (op == ReduceOp::kMin) return each([](T a, T b) { return std::isnan(a) || a < b ? a : b; });
  if (op == ReduceOp::kMax) return each([](T a, T b) { return std::isnan(a) || a > b ? a : b; });
  if constexpr (std::is_integral_v<T>) {
    if (op == ReduceOp::kBitAnd) return each(std::bit_and<T>());
    if (op == ReduceOp::kBitOr) return each(std::bit_or<T>());
    each(std::bit_xor<T>());
  }
}

}  // namespace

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

void combine(std::span<std::byte> out, const std::byte* first, const std::byte* second,
             at::ScalarType dtype, ReduceOp op) {
  const std::size_t count = out.size() / c10::elementSize(dtype);
  if (out.size() > kLargestLoop) {
    const auto tensor_at = [&](const std::byte* start) {
      return at::from_blob(const_cast<std::byte*>(start), static_cast<std::int64_t>(count), dtype);
    };
    return combine(tensor_at(out.data()), tensor_at(first), tensor_at(second), op);
  }
  AT_DISPATCH_ALL_TYPES_AND2(at::kHalf, at::kBFloat16, dtype, "combine", [&] {
    combine_in_loop(reinterpret_cast<scalar_t*>(out.data()),
                    reinterpret_cast<const scalar_t*>(first),
                    reinterpret_cast<const scalar_t*>(second), count, op);
  });
}

}  // namespace rankmesh::detail
