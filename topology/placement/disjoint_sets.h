#pragma once

#include <vector>

namespace rankmesh::detail {

/// A union-find structure over the ranks from 0 to `world_size - 1`. Each rank starts in a set of
/// its own.
class DisjointSets {
 public:
  explicit DisjointSets(int world_size);

  /// Merges the sets that hold these two ranks.
  void unite(int one, int other);
  /// Returns the lowest rank of the set that holds `rank`, which identifies that set.
  [[nodiscard]] int lowest(int rank) const;
  /// Returns every set, each in ascending order, and ordered by their lowest ranks.
  [[nodiscard]] std::vector<std::vector<int>> sets() const;

 private:
  // For each rank, a lower rank of the same set. The lowest rank of a set is its own parent.
  mutable std::vector<int> parent_;
};

}  // namespace rankmesh::detail
