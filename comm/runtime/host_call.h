#pragma once

#include <memory>

#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/runtime/channels.h"
#include "rankmesh/comm/types/pending.h"

namespace rankmesh::detail {

/// Starts a task on CPU tensors, in its turn on its queue. A caller that is about to wait lends its
/// own thread if the queue is free. Its end closes its record, unless it is a part of a call on the
/// device. If it is `checking`, the members compare the call before anything is sent.
///
/// An asynchronous transfer with no timeout of its own may stand for as long as nobody waits for
/// it. Its timeout counts from then. Until then, a receive's loss of its peer harms nothing either.
std::shared_ptr<Completion> start_on_host(const std::shared_ptr<Channels>& channels, Task task,
                                          bool checking, Blocking blocking);

}  // namespace rankmesh::detail
