#include "rankmesh/comm/core/communicator.h"

#include <utility>

#include <fmt/ranges.h>

#include "rankmesh/control/hash.h"

namespace rankmesh::detail {

// A spare has not seen the groups that were closed in earlier generations, so the key must not
// depend on them.
std::string CommunicatorSpec::key() const {
  GroupInfo group = members;
  if (std::exchange(group.generation, 0) != generation) group.incarnation = 0;
  return fmt::format("{}.{}/{}/{}", generation, predecessors, is_link ? "link" : "group",
                     unique_name(group));
}

std::string unique_name(const GroupInfo& group) {
  return group.name + "/" +
         stable_hash(
             fmt::format("{} {} {}", group.ranks.to_vector(), group.generation, group.incarnation));
}

}  // namespace rankmesh::detail
