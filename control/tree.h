#pragma once

#include <algorithm>
#include <vector>

/// The tree along which messages to many ranks travel. Each subtree is a range of consecutive
/// ranks, and its first rank is its root. So most edges stay within one node.
namespace rankmesh::detail {

/// The most children that a rank has.
inline constexpr int kFanOut = 16;

/// The ranks from `root` up to, but not including, `end`.
struct Subtree {
  int root = 0;
  int end = 0;

  [[nodiscard]] int size() const { return end - root; }
  [[nodiscard]] std::vector<Subtree> children() const {
    const int share = (size() - 1 + kFanOut - 1) / kFanOut;
    std::vector<Subtree> parts;
    for (int first = root + 1; first < end; first += share)
      parts.push_back({first, std::min(first + share, end)});
    return parts;
  }
};

/// Returns the subtrees that hold `index`, from the whole tree of `size` ranks down to the one
/// whose root it is.
inline std::vector<Subtree> path_to(int index, int size) {
  std::vector<Subtree> path = {{0, size}};
  while (path.back().root != index) {
    const std::vector<Subtree> children = path.back().children();
    path.push_back(*std::ranges::upper_bound(children, index, {}, &Subtree::end));
  }
  return path;
}

/// Returns the number of edges on the longest path from the root to a leaf.
inline int tree_height(int size) {
  return size <= 1 ? 0 : 1 + tree_height(Subtree{0, size}.children().front().size());
}

}  // namespace rankmesh::detail
