#pragma once

#include <memory>

#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/runtime/channels.h"

namespace rankmesh::detail {

/// Runs a task's algorithm on the calling thread, and gives its primitives to the group's CPU
/// communicators. If the members disagree, it throws an error that says who passed what. With
/// `checking`, nothing has been sent by then and the error is a MismatchError. Otherwise it is a
/// PeerError.
Result run_on_host(const std::shared_ptr<Channels>& channels, const Task& task, bool checking,
                   const Deadline& deadline);

/// Has the watchdog fail the call once a rank that it needs has ended. Use it for a wait that would
/// not notice that by itself.
void watch_for_deaths(const std::shared_ptr<Channels>& channels,
                      const std::shared_ptr<Record>& call);

}  // namespace rankmesh::detail
