#pragma once

#include "rankmesh/comm/core/task.h"

namespace rankmesh::detail {

/// Throws NanError if a tensor that the call sends holds a NaN. On a device, this blocks the host.
void refuse_nan(const GroupInfo& group, const Call& call);

/// Compares the call with what the other members, or the other end, are calling. If they differ,
/// all of them get a MismatchError, and nothing else has been sent.
void agree(Wire& wire, const Call& call);

}  // namespace rankmesh::detail
