#pragma once

#include <string>
#include <utility>
#include <vector>

#include "rankmesh/reshard/inputs.h"

namespace rankmesh::detail::reshard {

/// How one member's shards share memory. Sharing is harmless where both shards mean the same
/// element by each address, as with tied weights, or with a source that is already in place within
/// its target. Any other sharing with a target is a *collision*.
struct SharedMemory {
  /// The name of each target whose filling could overwrite a source or another target, and the
  /// error text for it.
  std::vector<std::pair<std::string, std::string>> collisions;
  Ties ties;
};

/// Finds the collisions and ties among this member's shards, without communicating.
SharedMemory find_shared_memory(const ShardList& sources, const ShardList& targets);

}  // namespace rankmesh::detail::reshard
