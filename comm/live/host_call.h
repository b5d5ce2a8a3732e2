#pragma once

#include <memory>

#include "rankmesh/comm/core/deadline.h"
#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/live/channels.h"
#include "rankmesh/comm/pending.h"

namespace rankmesh::detail {

enum class Blocking : bool { kNo, kYes };

/// Starts a task on CPU tensors, in its turn on its lane. A caller that is about to wait lends its
/// own thread if the lane is free. Its end closes `ticket`, unless it is a part of a call on the
/// device.
std::shared_ptr<Completion> start_on_host(const std::shared_ptr<Channels>& channels, Task task,
                                          const std::shared_ptr<Ticket>& ticket, bool checking,
                                          Blocking blocking);

/// What a primitive comes to in a group of one.
void run_alone(const Primitive& primitive);

}  // namespace rankmesh::detail
