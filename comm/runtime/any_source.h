#pragma once

#include <memory>

#include "rankmesh/comm/runtime/group_impl.h"

/// Receiving from any source. Transfers go over links of two, and a receive cannot be withdrawn. So
/// the receiver asks the members in turn, by remote calls, until one has begun to send to it.
namespace rankmesh::detail {

/// Once for each rank.
void answer_receivers(Job& job);

/// Its result is the sender's rank in the group, as a Value.
Task recv_from_any(const std::shared_ptr<GroupImpl>& group, const at::Tensor& tensor, int tag);

}  // namespace rankmesh::detail
