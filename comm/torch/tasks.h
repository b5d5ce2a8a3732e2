#pragma once

#include <cstdint>
#include <vector>

#include "rankmesh/comm/core/task.h"

/// The collectives whose arguments c10d shapes otherwise than Group does.
namespace rankmesh::detail::torch_tasks {

struct ReduceArguments {
  ReduceOptions options;
  at::Tensor factor;  ///< of a PREMUL_SUM
};

Task all_gather(const GroupInfo& group, const at::Tensor& output, const at::Tensor& input,
                const CallOptions& options);
/// outputs[member][i] gets that member's inputs[i].
Task all_gather_each(const GroupInfo& group, const std::vector<Tensors>& outputs,
                     const Tensors& inputs, const CallOptions& options);
/// Of a COO tensor on the CPU. The members' entries are gathered, and added in one order.
Task all_reduce_sparse(const GroupInfo& group, const at::Tensor& tensor,
                       const ReduceArguments& reduction);
Task reduce_scatter(const GroupInfo& group, const at::Tensor& output, const at::Tensor& input,
                    const ReduceArguments& reduction);
Task reduce_scatter(const GroupInfo& group, const at::Tensor& output, const Tensors& inputs,
                    const ReduceArguments& reduction);
/// Sizes count rows, and are empty for equal shares.
Task all_to_all(const GroupInfo& group, const at::Tensor& output, const at::Tensor& input,
                const std::vector<std::int64_t>& recv_sizes,
                const std::vector<std::int64_t>& send_sizes, const CallOptions& options);

/// Only the root uses `output`.
Task gather(const GroupInfo& group, const at::Tensor& output, const at::Tensor& input, int root,
            const CallOptions& options);

}  // namespace rankmesh::detail::torch_tasks
