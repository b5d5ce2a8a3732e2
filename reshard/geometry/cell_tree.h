#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "rankmesh/reshard/geometry/box.h"

namespace rankmesh::detail::reshard {

/// Answers who owns which parts of a tensor. It is built from boxes that have owners, and that may
/// overlap or leave gaps. It cuts the tensor into *cells*, each of which lies wholly inside or
/// wholly outside every box. The cuts form a binary tree, so the cost of a look-up depends on how
/// many cells it finds.
class CellTree {
 public:
  struct Owned {
    Box box;
    int owner;
  };
  /// The owners of a cell, in ascending order and without duplicates. A cell in a gap has none.
  using Owners = std::span<const std::int64_t>;

  /// The limit on the number of cells plus the number of their owners. Boxes that cross one another
  /// can make very many.
  static constexpr std::size_t kMostEntries = 1 << 24;

  /// Builds the tree, or returns nothing if it would exceed kMostEntries.
  static std::optional<CellTree> of(c10::IntArrayRef shape, std::span<const Owned> boxes);

  /// Visits the part of each cell that is in `box`, which must lie within the tensor.
  void for_each_cell(Box box, c10::function_ref<void(const Box&, Owners)> visit) const;

  auto fields() { return std::tie(tree_); }

 private:
  class Builder;

  void descend(std::size_t node, Box& box, c10::function_ref<void(const Box&, Owners)> visit) const;

  /// The nodes in pre-order. A cut is stored as its dimension, its position and the index of its
  /// upper child. A cell with n owners is stored as -1 - n, followed by the owners.
  std::vector<std::int64_t> tree_;
};

}  // namespace rankmesh::detail::reshard
