#pragma once

#include <cstdint>
#include <vector>

#include "rankmesh/cli/pairings.h"
#include "rankmesh/groups/process_group_collection.h"

namespace rankmesh::cli {

/// Every rank calls it, and gets the same result. Partners exchange `bytes` at a time.
std::vector<SlowRanks> find_slow_ranks(const ProcessGroupCollection& pgs, std::int64_t bytes);

}  // namespace rankmesh::cli
