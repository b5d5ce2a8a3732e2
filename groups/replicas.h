#pragma once

#include <string>
#include <vector>

#include "rankmesh/groups/process_group_collection.h"
#include "rankmesh/reshard/given.h"

namespace rankmesh::detail {

/// Says which shards on other ranks are replicas of a shard. They are those that have the same
/// `key`, on ranks that share this rank's pipeline stage (if `by_stage` is set) and its coordinates
/// along `by_axes`.
struct ReplicaKey {
  std::string key;
  bool by_stage = false;
  /// Axes that the mesh does not have are ignored.
  std::vector<std::string> by_axes;
};

/// Implements ProcessGroupCollection::check_replicas() for `given.sources`. `keys` has one entry
/// for each source, in the same order.
void check_replicas(const ProcessGroupCollection& pgs, const reshard::Given& given,
                    const std::vector<ReplicaKey>& keys, const CallOptions& options);

}  // namespace rankmesh::detail
