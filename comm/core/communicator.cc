#include "rankmesh/comm/core/communicator.h"

#include <utility>

#include <fmt/ranges.h>

#include "rankmesh/control/hash.h"

namespace rankmesh::detail {

std::shared_ptr<Work> Communicator::launch(const DeviceLaunch& launch) {
  std::vector<Primitive> flat(launch.primitives.begin(), launch.primitives.end());
  for (Primitive& primitive : flat) {
    primitive.flatten();
    // Only NCCL takes these two with an output that is not their input.
    const bool is_in_place =
        primitive.kind == Primitive::Kind::kBroadcast || primitive.kind == Primitive::Kind::kReduce;
    if (is_in_place && !primitive.input.is_same(primitive.output))
      primitive.input = primitive.output.copy_(primitive.input);
  }
  std::shared_ptr<Work> work = start(flat, launch.deadline);
  if (launch.in_stream) work->wait(launch.deadline);
  return work;
}

// A spare has not seen the groups that were closed in earlier generations.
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
