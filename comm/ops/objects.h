#pragma once

#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/types/value.h"

namespace rankmesh::detail::ops {

/// One of Group's operations on objects. `peer` is its root or its peer, if it has one. Lists of
/// objects are one Value, as an argument and as a result.
Task object(const GroupInfo& group, Operation operation, const Value& value, Peer peer,
            const CallOptions& options);

}  // namespace rankmesh::detail::ops
