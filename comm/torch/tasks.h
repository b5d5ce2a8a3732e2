#pragma once

#include <cstdint>
#include <vector>

#include "rankmesh/comm/runtime/group_impl.h"

/// These make the tasks for the calls whose arguments have a different form in c10d than in
/// Group. They throw ArgumentError if the arguments are invalid, and start nothing.
namespace rankmesh::detail::torch_tasks {

struct ReduceArguments {
  ReduceOptions options;
  at::Tensor factor;  ///< The factor of a PREMUL_SUM. It is undefined for other reductions.
};

Task all_gather(const GroupInfo& group, const at::Tensor& output, const at::Tensor& input,
                const CallOptions& options);
/// Gathers several tensors in one call: `outputs[member][i]` gets that member's `inputs[i]`.
Task all_gather_each(const GroupInfo& group, const std::vector<Tensors>& outputs,
                     const Tensors& inputs, const CallOptions& options);
/// Sums a sparse COO tensor on the CPU. Every member gathers all entries, and adds them in the same
/// order.
Task all_reduce_sparse(const GroupInfo& group, const at::Tensor& tensor,
                       const ReduceArguments& reduction);
Task reduce_scatter(const GroupInfo& group, const at::Tensor& output, const at::Tensor& input,
                    const ReduceArguments& reduction);
Task reduce_scatter(const GroupInfo& group, const at::Tensor& output, const Tensors& inputs,
                    const ReduceArguments& reduction);
/// The sizes count rows. Empty sizes mean equal shares.
Task all_to_all(const GroupInfo& group, const at::Tensor& output, const at::Tensor& input,
                const std::vector<std::int64_t>& recv_sizes,
                const std::vector<std::int64_t>& send_sizes, const CallOptions& options);

/// Only the root uses `output`.
Task gather(const GroupInfo& group, const at::Tensor& output, const at::Tensor& input, int root,
            const CallOptions& options);

/// Returns the task of a receive from any member. Its result is the sender's rank in the group, as
/// a Value. Each transfer uses a link to one peer, and a posted receive cannot be withdrawn. So the
/// task waits until the group's TransferQueues hear that some member has begun to send, and only
/// then receives from that member.
Task recv_from_any(const std::shared_ptr<GroupImpl>& group, const at::Tensor& tensor, int tag);

}  // namespace rankmesh::detail::torch_tasks
