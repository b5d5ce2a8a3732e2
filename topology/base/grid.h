#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/topology/ranks.h"

namespace rankmesh::detail {

/// A grid with named axes, whose points are numbered from 0 with the first axis varying fastest.
///
/// A grid does not know what its axes mean. An axis name that it does not have behaves as an axis
/// of size 1.
class Grid {
 public:
  using Axis = detail::Axis;
  using Names = std::vector<std::string>;

  explicit Grid(std::vector<Axis> axes);

  [[nodiscard]] const std::vector<Axis>& axes() const { return axes_; }
  /// Returns the difference between the numbers of two points that are neighbours along `axis`.
  [[nodiscard]] int stride(std::string_view axis) const;

  /// Returns the points that differ from `point` only along `axes`, in ascending order.
  [[nodiscard]] Ranks along(const Names& axes, int point) const;

  /// Returns every point whose index in its own along(axes) list is in [begin, end), in ascending
  /// order.
  [[nodiscard]] Ranks slab(const Names& axes, int begin, int end) const;

 private:
  std::vector<Axis> axes_;
};

}  // namespace rankmesh::detail
