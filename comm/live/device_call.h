#pragma once

#include <memory>
#include <vector>

#include "rankmesh/comm/live/channels.h"
#include "rankmesh/comm/live/device_watch.h"
#include "rankmesh/comm/live/host_call.h"
#include "rankmesh/comm/pending.h"

namespace rankmesh::detail {

/// A task that has been admitted.
struct Admitted {
  Task task;
  std::shared_ptr<Ticket> ticket;
};

/// Launches one task or more on the calling thread, behind the work on its current stream: one
/// launch for each communicator that they use. The result is that of the last task. A `blocking`
/// caller waits at once, so its work may run on that stream itself.
std::shared_ptr<Completion> start_on_device(const std::shared_ptr<Channels>& channels,
                                            const std::shared_ptr<DeviceWatch>& watch,
                                            const std::vector<Admitted>& calls, bool checking,
                                            Blocking blocking);

}  // namespace rankmesh::detail
