#pragma once

#include <cstdint>

#include "rankmesh/comm/group.h"

namespace rankmesh::cli {

/// Medians of a few all-reduces, as one member saw them.
struct Speed {
  double latency_us = 0;  ///< of 4 bytes
  /// What crosses each link, 2 (n - 1) / n times the tensor, in GB/s. It does not grow with n.
  double bandwidth_gbps = 0;
};

/// Every member of a connected group calls it. The bandwidth is that of `bytes`.
Speed measure(const Group& group, std::int64_t bytes);

/// Both partners call it. They exchange `bytes` each way a few times. In GB/s one way.
double measure_exchange(const Group& group, int partner, std::int64_t bytes);

}  // namespace rankmesh::cli
