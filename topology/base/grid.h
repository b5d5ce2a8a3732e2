#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rankmesh/topology/ranks.h"

namespace rankmesh::detail {

/// Numbers the points of a grid with named axes, the first axis varying fastest. It knows nothing
/// of what the axes mean. A name that the grid lacks behaves as an axis of size 1.
class Grid {
 public:
  using Axis = detail::Axis;
  using Names = std::vector<std::string>;

  Grid() = default;
  explicit Grid(std::vector<Axis> axes);

  [[nodiscard]] const std::vector<Axis>& axes() const { return axes_; }
  [[nodiscard]] int size() const;
  [[nodiscard]] int stride(std::string_view axis) const;

  /// The points that differ from `point` only along `axes`, ascending.
  [[nodiscard]] Ranks along(const Names& axes, int point) const;

  /// Every point whose position in its group along `axes` is in [begin, end), ascending.
  [[nodiscard]] Ranks slab(const Names& axes, int begin, int end) const;

 private:
  std::vector<Axis> axes_;
};

}  // namespace rankmesh::detail
