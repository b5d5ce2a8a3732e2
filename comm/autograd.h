#pragma once

#include <cstdint>

#include "rankmesh/comm/group.h"

/// Collectives that libtorch's autograd can differentiate, to any order.
///
/// Every member of the group must make the same calls, and must also run the backward pass, because
/// that communicates too. Each function leaves its input unchanged, and throws what the Group
/// method that it uses would throw.
///
/// A "region", as in Megatron, is a part of the model in which each member computes on its own
/// shard. Outside a region, all members hold the same values and the same gradients.
namespace rankmesh::autograd {

/// Returns `tensor` unchanged. The backward pass sums the gradient over the members.
at::Tensor copy_to_region(const Group& group, const at::Tensor& tensor);
/// Returns the sum of the members' tensors. The backward pass leaves the gradient unchanged.
at::Tensor reduce_from_region(const Group& group, const at::Tensor& tensor);
/// Splits `dim` into equal shares and returns this member's. The backward pass is an all-gather.
at::Tensor scatter_to_region(const Group& group, const at::Tensor& tensor, std::int64_t dim);
/// Concatenates the members' tensors along `dim`. The backward pass keeps this member's share of
/// the gradient.
at::Tensor gather_from_region(const Group& group, const at::Tensor& tensor, std::int64_t dim);

/// Concatenates the members' tensors along `dim`. Use it instead of gather_from_region() when each
/// member uses the result differently, because its backward pass is a reduce-scatter.
at::Tensor all_gather(const Group& group, const at::Tensor& tensor, std::int64_t dim);
/// Sums the members' tensors and returns this member's share of `dim`. The backward pass is an
/// all-gather.
at::Tensor reduce_scatter(const Group& group, const at::Tensor& tensor, std::int64_t dim);
/// Takes this member's shard of a tensor that is split along `gather_dim`, and returns its shard of
/// the same tensor split along `scatter_dim`. The backward pass swaps the two dimensions back.
at::Tensor all_to_all(const Group& group, const at::Tensor& tensor, std::int64_t scatter_dim,
                      std::int64_t gather_dim);
/// Sends `tensor` to the member `shift` places further on, and returns the tensor of the member
/// that many places back. The backward pass shifts the opposite way.
at::Tensor ring_shift(const Group& group, const at::Tensor& tensor, int shift = 1);

}  // namespace rankmesh::autograd
