#pragma once

#include <vector>

#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/types/options.h"

/// The operations of Group, which documents what each one does. A function here checks its
/// arguments, throwing ArgumentError, and returns the work to be done. Nothing is sent until the
/// group runs that work.
namespace rankmesh::detail::ops {

// If `factor` is defined, each member's values are multiplied by it before they are summed. This is
// c10d's PREMUL_SUM.

Task all_reduce(const GroupInfo& group, const at::Tensor& tensor, const ReduceOptions& options,
                const at::Tensor& factor = {});
Task all_reduce_fused(const GroupInfo& group, const Tensors& tensors, const ReduceOptions& options,
                      const at::Tensor& factor = {});
Task reduce(const GroupInfo& group, const at::Tensor& tensor, Peer root,
            const ReduceOptions& options, const at::Tensor& factor = {});
Task reduce_scatter(const GroupInfo& group, const at::Tensor& tensor,
                    const ReduceScatterOptions& options, const at::Tensor& factor = {});
/// Reduce-scatters a list, as one reduce for each member, which avoids copying the list into one
/// buffer. The tensors must be on a device, and the group must have several members.
Task reduce_scatter(const GroupInfo& group, const Tensors& shares, const at::Tensor& out,
                    const ReduceOptions& options, const at::Tensor& factor);

Task broadcast(const GroupInfo& group, const at::Tensor& tensor, Peer root,
               const CallOptions& options);
Task barrier(const GroupInfo& group, const CallOptions& options);
Task all_gather(const GroupInfo& group, const at::Tensor& tensor, const AllGatherOptions& options);
Task all_gather_v(const GroupInfo& group, const at::Tensor& tensor, const GatherOptions& options);
Task gather(const GroupInfo& group, const at::Tensor& tensor, Peer root,
            const GatherOptions& options);
Task scatter(const GroupInfo& group, const Tensors& tensors, Peer root,
             const ScatterOptions& options);
Task all_to_all(const GroupInfo& group, const Tensors& tensors, const GatherOptions& options);
Task all_to_all(const GroupInfo& group, const at::Tensor& tensor, const AllToAllOptions& options);
Task send(const GroupInfo& group, const at::Tensor& tensor, Peer to, const CallOptions& options,
          int tag = 0);
Task recv(const GroupInfo& group, const at::Tensor& tensor, Peer from, const CallOptions& options,
          int tag = 0);
/// `tags` is either empty or has one entry for each transfer.
Batch exchange(const GroupInfo& group, const std::vector<Transfer>& transfers,
               const ExchangeOptions& options, const std::vector<int>& tags = {});
Batch ring_shift(const GroupInfo& group, const at::Tensor& tensor, const RingShiftOptions& options);
Task send_dict(const GroupInfo& group, const TensorDict& tensors, Peer to,
               const CallOptions& options);
Task recv_dict(const GroupInfo& group, Peer from, const CallOptions& options);
Task broadcast_dict(const GroupInfo& group, const TensorDict& tensors, Peer root,
                    const CallOptions& options);

/// Builds any of the operations on objects. `peer` is the operation's root or peer, if it has one.
/// A list of objects is passed and returned as one Value.
Task object(const GroupInfo& group, Operation operation, const Value& value, Peer peer,
            const CallOptions& options);

}  // namespace rankmesh::detail::ops
