#pragma once

#include <cstdint>

#include "rankmesh/comm/group.h"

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

/// Exchanges `bytes` in each direction with `partner` a few times, and returns the bandwidth of one
/// direction in GB/s. Both partners must call it.
double measure_exchange(const Group& group, int partner, std::int64_t bytes);

}  // namespace rankmesh::cli
