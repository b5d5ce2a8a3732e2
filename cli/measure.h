#pragma once

#include <cstdint>
#include <vector>

#include "rankmesh/cli/pairings.h"
#include "rankmesh/groups/process_group_collection.h"

namespace rankmesh::cli {

/// The speed of a group as one member measured it. Each figure is the median of a few all-reduces.
struct Speed {
  double latency_us = 0;  ///< the time to all-reduce 4 bytes
  /// The bus bandwidth in GB/s. It counts the bytes that cross each link, which are 2 (n - 1) / n
  /// times the tensor for n members, so it does not grow with n.
  double bandwidth_gbps = 0;
};

/// Times all-reduces on a group that is already connected, using `bytes` for the bandwidth. Every
/// member must call it.
Speed measure(const Group& group, std::int64_t bytes);

/// Times the ranks in pairs, which exchange `bytes` at a time, and returns those that are slow.
/// Every rank must call it, and all get the same result.
std::vector<SlowRanks> find_slow_ranks(const ProcessGroupCollection& pgs, std::int64_t bytes);

}  // namespace rankmesh::cli
