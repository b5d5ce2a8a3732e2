#pragma once

#include "rankmesh/comm/runtime/channels.h"

/// These functions decide when the members compare their calls on the device. A launch only logs
/// its call, so that the host is not held up. If the members turn out to disagree, the job's GPU
/// work fails.
namespace rankmesh::detail {

/// Starts a round of comparing for logs that have had none for a while. DeviceWatch calls it for
/// each group, several times a second. It does not block.
void compare_overdue_calls(Channels& group);

/// Starts the rounds that compare_device_calls() will need, so that they overlap with a wait for
/// the device.
void start_comparing_device_calls(Channels& caller);

/// Returns once the calls in all of this rank's groups have been compared with the calls that the
/// other members have made by now, or once the `caller` has failed. A wait for the device calls it
/// before it succeeds, and must then check whether its group has failed.
void compare_device_calls(Channels& caller);

/// Waits until the other members have made this rank's calls too, or have ended, but not past the
/// deadline. Closing calls it, because this rank's calls cannot be compared afterwards.
void finish_comparing_device_calls(Channels& group, const Deadline& deadline);

}  // namespace rankmesh::detail
