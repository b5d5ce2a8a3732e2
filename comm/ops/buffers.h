#pragma once

#include <cstdint>
#include <vector>

#include "rankmesh/comm/core/task.h"

/// Between the tensors that users have and the flat buffers that backends need. Nothing is copied
/// where a tensor is already fit.
namespace rankmesh::detail::ops {

/// Why the tensor's memory cannot be taken for its values, if it cannot. All else here needs that.
std::optional<std::string> problem_with(const at::Tensor& tensor);

/// Whether its memory is its values, in order. That of a conjugate or negated view is not.
bool is_packed(const at::Tensor& tensor);
/// Whether two elements of the view are one place in memory.
bool overlaps_itself(const at::Tensor& tensor);
/// Whether the two may have memory in common. Views that interleave count as overlapping.
bool may_overlap(const at::Tensor& first, const at::Tensor& second);
/// Whether any two of them may.
bool any_overlap(Tensors tensors);

/// The values of `tensor`, flat and in row-major order.
at::Tensor flat_input(const at::Tensor& tensor);
/// A copy of the values of all `tensors`, which have one dtype, end to end.
at::Tensor flat_input(const Tensors& tensors);

// These are for a primitive, which takes any shape. They return a fit tensor itself.

at::Tensor packed_input(const at::Tensor& tensor, at::TensorList outputs = {});
Tensors packed_inputs(Tensors tensors, at::TensorList outputs);
at::Tensor packed_output(const at::Tensor& tensor);

/// Once the wire has filled `flat`, makes its values those of `tensor`.
void deliver(PrimitiveRunner& runner, const at::Tensor& flat, const at::Tensor& tensor);
/// The same for tensors that lie end to end in `flat`.
void deliver(PrimitiveRunner& runner, const at::Tensor& flat, const Tensors& tensors);

/// Views of consecutive parts of `flat` with these shapes.
Tensors unflatten(const at::Tensor& flat, const std::vector<Shape>& shapes);
std::vector<Shape> shapes_of(const Tensors& tensors);
at::Tensor bytes_of(const at::Tensor& flat);

/// A view of `tensor` whose row-major order lists the `parts` of `dim` one after the other.
at::Tensor parts_first(const at::Tensor& tensor, std::int64_t dim, int parts);

}  // namespace rankmesh::detail::ops
