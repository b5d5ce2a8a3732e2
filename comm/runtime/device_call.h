#pragma once

#include <memory>
#include <span>

#include "rankmesh/comm/runtime/channels.h"
#include "rankmesh/comm/runtime/host_call.h"
#include "rankmesh/comm/types/pending.h"

namespace rankmesh::detail {

/// Launches one or more tasks from the calling thread, behind the work on its current stream. It
/// makes one launch for each communicator that they use, and the completion gives the last task's
/// result. A `blocking` caller is going to wait at once, so its work may run on that stream itself.
std::shared_ptr<Completion> start_on_device(const std::shared_ptr<Channels>& channels,
                                            std::span<const Task> tasks, Blocking blocking);

}  // namespace rankmesh::detail
