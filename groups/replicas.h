#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/groups/process_group_collection.h"
#include "rankmesh/reshard/inputs.h"

namespace rankmesh::detail {

/// Which shards of other ranks a shard is compared with: those of the same `key`, on the ranks that
/// have the same coordinates as its own along the axes that tell such tensors apart.
struct ReplicaKey {
  std::string key;
  bool by_stage = false;
  /// Axes that the mesh does not have are passed over.
  std::vector<std::string> by_axes;
};

/// ProcessGroupCollection::check_replicas on `given.sources`, each of which has an entry in `keys`.
void check_replicas(const ProcessGroupCollection& pgs, const reshard::Inputs& given,
                    const std::vector<ReplicaKey>& keys, const CallOptions& options);

}  // namespace rankmesh::detail
