#pragma once

#include <string>
#include <utility>
#include <vector>

#include "rankmesh/reshard/inputs.h"

namespace rankmesh::detail::reshard {

/// Shards may share memory where they mean the same element by it, as tied weights do, and a source
/// that is already in its place within a target. Any other sharing with a target is a collision.
struct SharedMemory {
  /// The targets whose filling could overwrite a source or another target, by name, and what to
  /// say.
  std::vector<std::pair<std::string, std::string>> collisions;
  Ties ties;
};

SharedMemory find_shared_memory(const ShardList& sources, const ShardList& targets);

}  // namespace rankmesh::detail::reshard
