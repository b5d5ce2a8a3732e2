#pragma once

#include <gmock/gmock.h>

#include "rankmesh/comm/types/options.h"

// NOLINTBEGIN(readability-identifier-naming): named like GoogleMock's own matchers
namespace rankmesh {

/// Matches a tensor that has this shape.
inline ::testing::Matcher<const at::Tensor&> HasShape(const Shape& shape) {
  return ::testing::ResultOf(
      "shape", [](const at::Tensor& tensor) { return tensor.sizes().vec(); }, ::testing::Eq(shape));
}

/// Matches a tensor that has this dtype.
inline ::testing::Matcher<const at::Tensor&> HasDtype(at::ScalarType dtype) {
  return ::testing::ResultOf(
      "dtype",
      [](const at::Tensor& tensor) { return std::string(c10::toString(tensor.scalar_type())); },
      ::testing::Eq(c10::toString(dtype)));
}

/// Matches a tensor that has the shape and dtype of `expected`, and whose values differ from it by
/// at most `tolerance`.
inline ::testing::Matcher<const at::Tensor&> TensorNear(const at::Tensor& expected,
                                                        double tolerance) {
  const auto largest_difference = [wanted =
                                       expected.detach().cpu().clone()](const at::Tensor& tensor) {
    if (tensor.sizes() != wanted.sizes() || tensor.numel() == 0) return 0.0;
    const at::Tensor found = tensor.detach().cpu().to(at::kComplexDouble);
    const at::Tensor target = wanted.to(at::kComplexDouble);
    // Subtracting equal infinities gives NaN, so equal elements are masked out.
    return found.sub(target).abs().masked_fill(found.eq(target), 0).max().item<double>();
  };
  return ::testing::AllOf(
      HasShape(expected.sizes().vec()), HasDtype(expected.scalar_type()),
      ::testing::ResultOf("largest difference", largest_difference, ::testing::Le(tolerance)));
}

/// Matches a tensor that has exactly the shape, dtype and values of `expected`.
inline ::testing::Matcher<const at::Tensor&> TensorEq(const at::Tensor& expected) {
  return TensorNear(expected, 0);
}

}  // namespace rankmesh
// NOLINTEND(readability-identifier-naming)
