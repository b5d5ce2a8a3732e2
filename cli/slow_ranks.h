#pragma once

#include <cstdint>
#include <vector>

#include "rankmesh/cli/pairings.h"
#include "rankmesh/groups/process_group_collection.h"

namespace rankmesh::cli {

/// Times the ranks in pairs, which exchange `bytes` at a time, and returns those that are slow.
/// Every rank must call it, and all get the same result.
std::vector<SlowRanks> find_slow_ranks(const ProcessGroupCollection& pgs, std::int64_t bytes);

}  // namespace rankmesh::cli
