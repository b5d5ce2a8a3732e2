#pragma once

#include <random>
#include <vector>

#include "rankmesh/comm/types/options.h"
#include "rankmesh/reshard/geometry/cell_tree.h"

namespace rankmesh::test {

using detail::reshard::Box;
using Owned = detail::reshard::CellTree::Owned;

/// Any box within `shape`, an empty one too.
inline Box random_box(std::mt19937& random, const Shape& shape) {
  Box box = Box::whole(shape);
  for (int dim = 0; dim < box.dims(); ++dim) {
    const auto [begin, end] =
        std::minmax({random() % (shape[dim] + 1), random() % (shape[dim] + 1)});
    if (random() % 3 == 0) continue;
    box.begin[dim] = static_cast<std::int64_t>(begin);
    box.end[dim] = static_cast<std::int64_t>(end);
  }
  return box;
}

/// Boxes of some of `members` that cover the shape: uneven, and with replicas, empty ones, several
/// on one member, and now and then one that lies across the others.
inline std::vector<Owned> random_layout(std::mt19937& random, const Shape& shape, int members) {
  std::vector<Box> boxes = {Box::whole(shape)};
  for (auto cuts = shape.empty() ? 0 : random() % 8; cuts > 0; --cuts) {
    Box& lower = boxes[random() % boxes.size()];
    const auto dim = random() % shape.size();
    Box upper = lower;
    lower.end[dim] = upper.begin[dim] +=
        static_cast<std::int64_t>(random() % (lower.sizes()[dim] + 1));
    boxes.push_back(upper);
  }
  while (random() % 4 == 0) boxes.push_back(random_box(random, shape));

  const auto first = static_cast<int>(random() % members);
  const auto count = 1 + (random() % (members - first));
  std::vector<Owned> layout;
  for (const Box& box : boxes) {
    do {
      layout.push_back({box, first + static_cast<int>(random() % count)});
    } while (random() % 3 == 0);
  }
  return layout;
}

/// The row-major indices within `shape` of the elements of `box`, in order.
inline std::vector<std::int64_t> indices_in(const Box& box, const Shape& shape) {
  std::vector<std::int64_t> indices = {0};
  for (int dim = 0; dim < box.dims(); ++dim) {
    for (const std::int64_t outer : std::exchange(indices, {})) {
      for (std::int64_t i = box.begin[dim]; i < box.end[dim]; ++i)
        indices.push_back((outer * shape[dim]) + i);
    }
  }
  return indices;
}

}  // namespace rankmesh::test
