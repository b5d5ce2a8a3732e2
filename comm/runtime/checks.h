#pragma once

#include "rankmesh/comm/core/record.h"
#include "rankmesh/comm/core/task.h"

namespace rankmesh::detail {

/// Throws NanError if a tensor that the call sends holds a NaN. On a device, this blocks the host.
void refuse_nan(const GroupInfo& group, const Call& call);

/// Compares the call with those of the other members, or of the transfer's other end, before any
/// data is sent. It runs empty primitives, whose headers do the comparing. If the calls differ, it
/// throws CallsDiffer on every member, which includes the sender of a transfer.
void compare_before_sending(PrimitiveRunner& runner, const Record& call);

/// Returns a verdict that says who passed what, after a primitive of the call has thrown `differ`.
/// In a collective every member must call it, with a runner that sends the same header on all.
Verdict explain_difference(PrimitiveRunner& runner, const Record& call, const Signature& signature,
                           const CallsDiffer& differ);

}  // namespace rankmesh::detail
