#pragma once

#include "rankmesh/comm/core/record.h"
#include "rankmesh/comm/core/task.h"

namespace rankmesh::detail {

/// Throws NanError if a tensor that the call sends holds a NaN. On a device, this blocks the host.
void refuse_nan(const GroupInfo& group, const Call& call);

/// Compares the call with what the other members, or the other end, are calling. It runs empty
/// primitives, whose headers do the comparing. If the calls differ, it throws CallsDiffer on both
/// ends of a transfer too, and nothing else has been sent.
void compare_before_sending(PrimitiveRunner& runner, const Record& call);

/// Says who passed what, after a primitive of the call has thrown `differ`. In a collective every
/// member calls it, with a wire whose headers agree.
Verdict explain_difference(PrimitiveRunner& runner, const Record& call, const Signature& signature,
                           const CallsDiffer& differ);

}  // namespace rankmesh::detail
