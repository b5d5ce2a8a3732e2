#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "rankmesh/comm/types/options.h"

namespace rankmesh::test {

/// The same shape, dtype and values, wherever the two are. Compares bits unless given a tolerance.
testing::AssertionResult same(const at::Tensor& actual, const at::Tensor& expected,
                              double tolerance = 0);
testing::AssertionResult same(const Tensors& actual, const Tensors& expected);

/// What `member` holds, on the CPU: small whole numbers that differ from place to place and from
/// member to member, so a misplaced element shows and sums are exact.
at::Tensor values_of(int member, const Shape& shape, at::ScalarType dtype = at::kFloat);
Tensors values_of_all(int members, const Shape& shape, at::ScalarType dtype = at::kFloat);

inline constexpr int kLayouts = 5;

/// A copy of some values in one of kLayouts layouts: contiguous, transposed, every other element,
/// the middle of a larger tensor, and channels last.
class LaidOut {
 public:
  LaidOut(const at::Tensor& values, int layout, at::Device device);

  /// Whether the memory around the view is as it was.
  [[nodiscard]] testing::AssertionResult surroundings_intact() const;

  at::Tensor view;

 private:
  at::Tensor base_;
  at::Tensor before_;
};

/// From no dimensions to four, with a size of 0 now and then.
Shape random_shape(std::mt19937& random, int least_dims = 0);

const std::vector<at::ScalarType>& all_dtypes();

}  // namespace rankmesh::test
