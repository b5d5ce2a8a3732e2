#include "rankmesh/comm/core/communicator.h"

#include <fmt/ranges.h>

#include "rankmesh/control/hash.h"

namespace rankmesh::detail {

std::unique_ptr<Work> Communicator::start_in_stream(std::span<const Primitive> primitives,
                                                    const Deadline& deadline) {
  std::unique_ptr<Work> work = start(primitives, deadline);
  work->wait(deadline);
  return work;
}

std::string CommunicatorSpec::key() const {
  return fmt::format("{}/{}/{}", generation, is_link ? "link" : "group", unique_name(members));
}

std::string unique_name(const GroupInfo& group) {
  return group.name + "/" +
         stable_hash(fmt::format("{} {}", group.ranks.to_vector(), group.incarnation));
}

}  // namespace rankmesh::detail
