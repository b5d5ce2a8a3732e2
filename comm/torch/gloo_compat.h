#pragma once

#include <c10/util/intrusive_ptr.h>

#include "rankmesh/comm/runtime/group_impl.h"

/// A group's torch() reports its CPU backend as Gloo. These functions provide what torch and its
/// tools then expect of it.
namespace rankmesh::detail {

/// If the profiler is running and `task` is on the CPU, this opens the range that Gloo would, such
/// as "gloo:all_reduce". The range lasts until the task has ended.
void profile_like_gloo(Task& task);

/// Runs a barrier on the CPU. If it fails, the message begins with the words of Gloo's monitored
/// barrier, followed by our own diagnosis. With `name_all` those words name every missing member,
/// and otherwise only the first.
void monitored_barrier(GroupImpl& group, Duration timeout, bool name_all);

/// Returns the process's one stub ProcessGroupGloo, which has neither threads nor sockets. It
/// exists only because DDP's logger reads a thread count from the ProcessGroupGloo of any "gloo"
/// group.
c10::intrusive_ptr<c10d::Backend> stub_gloo();

}  // namespace rankmesh::detail
