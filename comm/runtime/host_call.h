#pragma once

#include <memory>

#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/pending.h"
#include "rankmesh/comm/runtime/channels.h"

namespace rankmesh::detail {

enum class Blocking : bool { kNo, kYes };

/// Starts a task on CPU tensors, in its turn on its queue. A caller that is about to wait lends its
/// own thread if the queue is free. Its end closes its record, unless it is a part of a call on the
/// device.
std::shared_ptr<Completion> start_on_host(const std::shared_ptr<Channels>& channels, Task task,
                                          bool checking, Blocking blocking);

}  // namespace rankmesh::detail
