#pragma once

#include <c10/util/intrusive_ptr.h>

#include "rankmesh/comm/runtime/group_impl.h"

/// torch() tells torch that its CPU backend is Gloo. This is what torch and its tools then expect.
namespace rankmesh::detail {

/// If the profiler is running, gives a task on the CPU the range that Gloo would, such as
/// "gloo:all_reduce", from now until it has ended.
void profile_like_gloo(Task& task);

/// A barrier on the CPU, whose failure begins with the words of Gloo's.
void monitored_barrier(GroupImpl& group, Duration timeout, bool name_all);

/// DDP's logger reads a count of threads from a "gloo" group's ProcessGroupGloo. This one serves
/// that alone, and has neither threads nor sockets.
c10::intrusive_ptr<c10d::Backend> stub_gloo();

}  // namespace rankmesh::detail
