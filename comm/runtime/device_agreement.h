#pragma once

#include <memory>

#include "rankmesh/comm/runtime/channels.h"

/// When the members compare their calls on the device. A launch only logs its call, so that the
/// host is not held up. If the members turn out to disagree, the job's GPU work fails.
namespace rankmesh::detail {

/// The watch calls this for each group, several times a second. It does not block.
void compare_overdue_calls(Channels& group);

/// Starts what compare_device_calls() will need, so that it overlaps with a wait for the device.
void start_comparing_device_calls(Channels& caller);

/// Returns once the calls so far, in all of this rank's groups, have been compared with those that
/// the other members have made by now, or once the `caller` has failed. A wait for the device calls
/// it before it succeeds, and must then look at whether its group has failed.
void compare_device_calls(Channels& caller);

/// For closing, after which this rank's calls can no longer be compared. Waits until the other
/// members have made them too, or have ended, but not past the deadline.
void finish_comparing_device_calls(Channels& group, const Deadline& deadline);

}  // namespace rankmesh::detail
