#pragma once

#include <c10/util/FunctionRef.h>

#include "rankmesh/comm/core/device_communicator.h"

namespace rankmesh::detail {

/// Runs `issue` inside the two ranges that torch's own NCCL calls have in the profiler. From the
/// outer one, `record_param_comms`, the profiler takes the kernel's group, sizes and dtype.
void issue_under_profiler(const GroupInfo& group, const DeviceLaunch& launch,
                          c10::function_ref<void()> issue);

}  // namespace rankmesh::detail
