#pragma once

#include <c10/util/FunctionRef.h>

#include "rankmesh/comm/core/device_communicator.h"

namespace rankmesh::detail {

/// Runs `issue` inside the two profiler ranges that torch's own NCCL calls have. The profiler reads
/// the kernel's group, sizes and dtype from the outer range, `record_param_comms`.
void issue_under_profiler(const GroupInfo& group, const DeviceLaunch& launch,
                          c10::function_ref<void()> issue);

}  // namespace rankmesh::detail
