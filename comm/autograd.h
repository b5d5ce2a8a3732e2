#pragma once

#include <cstdint>

#include "rankmesh/comm/group.h"

/// Collectives that libtorch's autograd differentiates, to any order. Every member runs the
/// backward pass too. A "region" is where the members compute on shards; outside it they all hold
/// the same values and the same gradients.
namespace rankmesh::autograd {

/// Forward, nothing. Backward, an all-reduce.
at::Tensor copy_to_region(const Group& group, const at::Tensor& tensor);
/// Forward, an all-reduce. Backward, nothing.
at::Tensor reduce_from_region(const Group& group, const at::Tensor& tensor);
/// Forward, keeps this member's share of `dim`. Backward, an all-gather.
at::Tensor scatter_to_region(const Group& group, const at::Tensor& tensor, std::int64_t dim);
/// Forward, an all-gather. Backward, keeps this member's share.
at::Tensor gather_from_region(const Group& group, const at::Tensor& tensor, std::int64_t dim);

/// For a result that each member uses differently. Backward, a reduce-scatter.
at::Tensor all_gather(const Group& group, const at::Tensor& tensor, std::int64_t dim);
/// Backward, an all-gather.
at::Tensor reduce_scatter(const Group& group, const at::Tensor& tensor, std::int64_t dim);
/// Makes a tensor that is sharded along `gather_dim` one that is sharded along `scatter_dim`.
at::Tensor all_to_all(const Group& group, const at::Tensor& tensor, std::int64_t scatter_dim,
                      std::int64_t gather_dim);
/// Backward, the opposite shift.
at::Tensor ring_shift(const Group& group, const at::Tensor& tensor, int shift = 1);

}  // namespace rankmesh::autograd
