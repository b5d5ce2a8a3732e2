#pragma once

#include <string>
#include <utility>
#include <vector>

#include "rankmesh/reshard/given.h"

namespace rankmesh::detail::reshard {

/// The targets whose filling could overwrite a source or another target, by name, and what to say.
/// Shards may share memory where they mean the same element by it, as tied weights do, and a source
/// that is already in its place within a target.
std::vector<std::pair<std::string, std::string>> find_collisions(const Side& sources,
                                                                 const Side& targets);

}  // namespace rankmesh::detail::reshard
