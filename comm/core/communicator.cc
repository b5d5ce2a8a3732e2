#include "rankmesh/comm/core/communicator.h"

#include <algorithm>

namespace rankmesh::detail {

std::unique_ptr<Work> Communicator::start_in_stream(std::span<const Primitive> primitives,
                                                    const Deadline& deadline) {
  std::unique_ptr<Work> work = start(primitives, deadline);
  work->wait(deadline);
  return work;
}

GroupInfo link_within(GroupInfo group, int peer) {
  const int low = std::min(group.rank, peer);
  group.ranks = group.ranks.select(Ranks::range(low, 2, std::abs(group.rank - peer)));
  group.rank = group.rank == low ? 0 : 1;
  return group;
}

}  // namespace rankmesh::detail
