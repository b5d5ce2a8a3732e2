#pragma once

#include <memory>

#include "rankmesh/comm/runtime/group_impl.h"

namespace rankmesh::detail {

/// Transfers go over links of two, and a receive cannot be withdrawn. So this task runs only once
/// its TransferQueues have heard that a member has begun to send, and then receives from that one.
/// Its result is the sender's rank in the group, as a Value.
Task recv_from_any(const std::shared_ptr<GroupImpl>& group, const at::Tensor& tensor, int tag);

}  // namespace rankmesh::detail
