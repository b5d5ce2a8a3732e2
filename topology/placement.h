#pragma once

#include <memory>
#include <string>
#include <vector>

#include "rankmesh/topology/ranks.h"

namespace rankmesh {

/// Which node each rank runs on. Nodes are numbered in the order of their lowest rank.
class Placement {
 public:
  /// Fills nodes one after the other; the last may be short. Costs the same for any world.
  static Placement blocks(int world_size, int ranks_per_node);
  /// `hosts[r]` names the host of rank r.
  static Placement from_hosts(const std::vector<std::string>& hosts);

  [[nodiscard]] int world_size() const { return world_size_; }
  /// Whether nodes are filled one after the other, with equally many ranks on all but the last.
  [[nodiscard]] bool is_blocks() const { return !irregular_; }
  [[nodiscard]] int node_count() const;
  [[nodiscard]] int node_of(GlobalRank rank) const;
  /// The rank's position among the ranks of its node.
  [[nodiscard]] int local_rank(GlobalRank rank) const;
  [[nodiscard]] Ranks ranks_on(int node) const;
  /// The rank with this local rank on every node that has one, in node order.
  [[nodiscard]] Ranks with_local_rank(int local_rank) const;

  /// The placement of `count` ranks from `first` on, as if they were a job of their own.
  [[nodiscard]] Placement slice(int first, int count) const;

 private:
  struct Irregular;

  Placement(int world_size, int ranks_per_node);

  int world_size_;
  int ranks_per_node_;
  std::shared_ptr<const Irregular> irregular_;  // null when nodes are filled in turn
};

}  // namespace rankmesh
