#include "rankmesh/topology/placement/disjoint_sets.h"

#include <algorithm>
#include <numeric>

namespace rankmesh::detail {

DisjointSets::DisjointSets(int world_size) : parent_(world_size) {
  std::iota(parent_.begin(), parent_.end(), 0);
}

int DisjointSets::lowest(int rank) const {
  while (parent_[rank] != rank) rank = parent_[rank] = parent_[parent_[rank]];
  return rank;
}

std::vector<std::vector<int>> DisjointSets::sets() const {
  std::vector<std::vector<int>> sets(parent_.size());
  for (int rank = 0; rank < std::ssize(parent_); ++rank) sets[lowest(rank)].push_back(rank);
  std::erase_if(sets, [](const std::vector<int>& set) { return set.empty(); });
  return sets;
}

void DisjointSets::unite(int one, int other) {
  const auto [low, high] = std::minmax({lowest(one), lowest(other)});
  parent_[high] = low;
}

}  // namespace rankmesh::detail
