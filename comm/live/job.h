#pragma once

#include <atomic>

#include "rankmesh/comm/core/communicator.h"
#include "rankmesh/comm/live/watchdog.h"

namespace rankmesh::detail {

/// What the groups of one rank share.
struct Job {
  Transport cpu;
  Transport device;  ///< unset in a job without GPUs
  Watchdog watchdog;
  std::atomic<bool> checks_mismatch = false;
  std::atomic<bool> checks_nan = false;
  std::atomic<bool> failed = false;  ///< whether any group has
};

}  // namespace rankmesh::detail
