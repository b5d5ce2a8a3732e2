#pragma once

#include <vector>

#include "rankmesh/comm/core/call.h"
#include "rankmesh/topology/partition.h"

namespace rankmesh::detail::shm {

/// Says which of a group's members share a node. Nodes are numbered in the order of their first
/// members. A member's *seat* is its position among the members on its node, and the member in seat
/// 0 is the node's *leader*.
class NodeLayout {
 public:
  NodeLayout(const GroupInfo& group, const Partition& nodes);

  [[nodiscard]] int members() const { return static_cast<int>(node_of_.size()); }
  [[nodiscard]] int nodes() const { return static_cast<int>(members_on_.size()); }
  /// Returns the number of members on the fullest node.
  [[nodiscard]] int most_seats() const { return most_seats_; }
  [[nodiscard]] int node_of(int member) const { return node_of_[member]; }
  [[nodiscard]] int seat_of(int member) const { return seat_of_[member]; }
  [[nodiscard]] const std::vector<int>& members_on(int node) const { return members_on_[node]; }

  /// Leaders gather blocks of equal size, each with a place for most_seats() members. This returns
  /// a member's place among those of all the blocks.
  [[nodiscard]] int place_of(int member) const {
    return (node_of(member) * most_seats_) + seat_of(member);
  }
  [[nodiscard]] int places() const { return nodes() * most_seats_; }

 private:
  std::vector<int> node_of_;
  std::vector<int> seat_of_;
  std::vector<std::vector<int>> members_on_;
  int most_seats_ = 0;
};

}  // namespace rankmesh::detail::shm
