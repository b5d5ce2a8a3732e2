#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "rankmesh/reshard/geometry/box.h"

namespace rankmesh::detail::reshard {

/// A tensor cut into cells, each of which lies wholly inside or outside each of some boxes. The
/// boxes may overlap, and leave gaps. It is a binary tree, so a look-up costs what it finds.
class CellTree {
 public:
  struct Owned {
    Box box;
    int owner;
  };
  /// Ascending, and each once. A gap has none.
  using Owners = std::span<const std::int64_t>;

  /// The most cells, and owners of cells, taken together. Boxes that cross can make many.
  static constexpr std::size_t kMostEntries = 1 << 24;

  /// Nothing, past that limit.
  static std::optional<CellTree> of(c10::IntArrayRef shape, std::span<const Owned> boxes);

  /// Visits the part of each cell that is in `box`, which must lie within the tensor.
  void for_each_cell(Box box, c10::function_ref<void(const Box&, Owners)> visit) const;

  auto fields() { return std::tie(tree_); }

 private:
  class Builder;

  void descend(std::size_t node, Box& box, c10::function_ref<void(const Box&, Owners)> visit) const;

  /// In pre-order. A cut is its dimension, its position and the index of its upper side. A cell is
  /// -1 less the number of its owners, and then these.
  std::vector<std::int64_t> tree_;
};

}  // namespace rankmesh::detail::reshard
