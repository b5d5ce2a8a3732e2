#pragma once

#include <algorithm>
#include <vector>

/// The tree along which messages to many ranks travel. A subtree is a range of them, whose first is
/// its root, so most edges stay within a node.
namespace rankmesh::detail {

inline constexpr int kFanOut = 16;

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

/// The subtrees that hold `index`, from the whole tree of `size` down to its own.
inline std::vector<Subtree> path_to(int index, int size) {
  std::vector<Subtree> path = {{0, size}};
  while (path.back().root != index) {
    const std::vector<Subtree> children = path.back().children();
    path.push_back(*std::ranges::upper_bound(children, index, {}, &Subtree::end));
  }
  return path;
}

/// The most edges between the root and a leaf.
inline int tree_height(int size) {
  return size <= 1 ? 0 : 1 + tree_height(Subtree{0, size}.children().front().size());
}

}  // namespace rankmesh::detail
