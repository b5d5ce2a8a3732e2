#pragma once

#include <memory>

#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/runtime/channels.h"
#include "rankmesh/comm/types/pending.h"

namespace rankmesh::detail {

/// Queues a task on CPU tensors. If the caller is `blocking` and the queue is free, the task runs
/// on the caller's own thread. The record closes when the task ends, unless the task is part of a
/// call on the device. With `checking`, the members compare the call before anything is sent.
///
/// An asynchronous transfer that has no timeout of its own may *stand*, which means that it stays
/// pending for as long as nobody waits for it. Its timeout counts from the first wait. If a
/// standing receive loses its peer, the group fails only when somebody waits for it.
std::shared_ptr<Completion> start_on_host(const std::shared_ptr<Channels>& channels, Task task,
                                          bool checking, Blocking blocking);

}  // namespace rankmesh::detail
