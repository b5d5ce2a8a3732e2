#include "rankmesh/topology/placement/disjoint_sets.h"

#include <algorithm>
#include <numeric>

namespace rankmesh::detail {

Ties::Ties(int world_size) : lower_(world_size) {
  std::iota(lower_.begin(), lower_.end(), 0);
}

void Ties::add(const GroupRule& rule) {
  const int world_size = static_cast<int>(lower_.size());
  if (summarize(rule, world_size).largest <= 1) return;
  names_.push_back(rule.name);
  for_each_group(rule, world_size, [&](const Ranks& members) {
    const int one = members[0].value();
    for (const GlobalRank other : members) tie(one, other.value());
  });
}

void Ties::add(const Ties& other) {
  names_.insert(names_.end(), other.names_.begin(), other.names_.end());
  for (int rank = 0; rank < std::ssize(lower_); ++rank) tie(rank, other.lower_[rank]);
}

int Ties::first(int rank) const {
  while (lower_[rank] != rank) rank = lower_[rank] = lower_[lower_[rank]];
  return rank;
}

std::vector<std::vector<int>> Ties::sets() const {
  std::vector<std::vector<int>> sets(lower_.size());
  for (int rank = 0; rank < std::ssize(lower_); ++rank) sets[first(rank)].push_back(rank);
  std::erase_if(sets, [](const std::vector<int>& set) { return set.empty(); });
  return sets;
}

void Ties::tie(int one, int other) {
  const auto [low, high] = std::minmax({first(one), first(other)});
  lower_[high] = low;
}

}  // namespace rankmesh::detail
