#pragma once

#include <memory>
#include <vector>

#include "rankmesh/comm/live/channels.h"
#include "rankmesh/comm/live/device_watch.h"
#include "rankmesh/comm/pending.h"

namespace rankmesh::detail {

/// A task that has been admitted.
struct Admitted {
  Task task;
  std::shared_ptr<Ticket> ticket;
};

/// Launches one task or more on the calling thread, behind the work on its current stream. Their
/// transfers are launched together at the end. The result is that of the last task.
std::shared_ptr<Completion> start_on_device(const std::shared_ptr<Channels>& channels,
                                            const std::shared_ptr<DeviceWatch>& watch,
                                            const std::vector<Admitted>& calls, bool checking);

/// Returns a test for whether the work now on the current stream of `device` has finished.
std::function<bool()> stream_fence(at::Device device);

}  // namespace rankmesh::detail
