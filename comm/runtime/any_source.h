#pragma once

#include <memory>

#include "rankmesh/comm/runtime/group_impl.h"

namespace rankmesh::detail {

/// Returns the task of a receive from any member. Its result is the sender's rank in the group, as
/// a Value. Each transfer uses a link to one peer, and a posted receive cannot be withdrawn. So the
/// task waits until the group's TransferQueues hear that some member has begun to send, and only
/// then receives from that member.
Task recv_from_any(const std::shared_ptr<GroupImpl>& group, const at::Tensor& tensor, int tag);

}  // namespace rankmesh::detail
