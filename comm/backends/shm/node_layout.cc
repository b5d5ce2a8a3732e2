#include "rankmesh/comm/backends/shm/node_layout.h"

#include <algorithm>
#include <unordered_map>

namespace rankmesh::detail::shm {

NodeLayout::NodeLayout(const GroupInfo& group, const Partition& nodes) {
  std::unordered_map<int, int> numbers;
  for (int member = 0; member < group.size(); ++member) {
    const auto [found, is_new] = numbers.try_emplace(nodes.of(group.ranks[member]), this->nodes());
    if (is_new) members_on_.emplace_back();
    std::vector<int>& neighbours = members_on_[found->second];
    node_of_.push_back(found->second);
    seat_of_.push_back(static_cast<int>(neighbours.size()));
    neighbours.push_back(member);
    most_seats_ = std::max(most_seats_, seat_of_.back() + 1);
  }
}

}  // namespace rankmesh::detail::shm
