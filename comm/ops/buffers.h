#pragma once

#include <cstdint>
#include <vector>

#include "rankmesh/comm/core/task.h"

/// Converts between the tensors that users pass, which may have any strides, and the buffers that
/// backends need. A tensor that is already *packed* (see is_packed()) is not copied.
namespace rankmesh::detail::ops {

/// Returns why the tensor's values cannot be read from its memory, or nothing if they can. Every
/// other function here takes only tensors that pass this check.
std::optional<std::string> problem_with(const at::Tensor& tensor);

/// Returns whether the tensor's memory holds exactly its values, in row-major order. A contiguous
/// tensor is packed unless it is a lazily conjugated or negated view.
bool is_packed(const at::Tensor& tensor);
/// Returns whether two elements of the view share a place in memory.
bool overlaps_itself(const at::Tensor& tensor);
/// Returns whether the two tensors may share memory. Views that interleave count as overlapping.
bool may_overlap(const at::Tensor& first, const at::Tensor& second);
/// Returns whether any two of the tensors may share memory.
bool any_overlap(Tensors tensors);

/// Returns the values of `tensor` in one dimension, in row-major order.
at::Tensor flat_input(const at::Tensor& tensor);
/// Returns a copy of the values of all `tensors`, end to end. They must have one dtype.
at::Tensor flat_input(const Tensors& tensors);

// These return buffers for a primitive, which accepts any shape. Where they can, they return the
// tensor itself.

/// Returns a packed buffer with the values of `tensor`. It shares no memory with the `outputs`,
/// which the backend is about to write.
at::Tensor packed_input(const at::Tensor& tensor, at::TensorList outputs = {});
/// Applies packed_input() to each tensor.
Tensors packed_inputs(Tensors tensors, at::TensorList outputs);
/// Returns a packed buffer for a backend to fill in place of `tensor`. Call deliver() after the
/// primitive that fills it.
at::Tensor packed_output(const at::Tensor& tensor);

/// Copies `flat` into `tensor` once the primitives so far have run, unless they are the same
/// memory.
void deliver(PrimitiveRunner& runner, const at::Tensor& flat, const at::Tensor& tensor);
/// Does the same for several tensors, whose values lie end to end in `flat`.
void deliver(PrimitiveRunner& runner, const at::Tensor& flat, const Tensors& tensors);

/// Returns views, with these shapes, of consecutive parts of `flat`.
Tensors unflatten(const at::Tensor& flat, const std::vector<Shape>& shapes);
std::vector<Shape> shapes_of(const Tensors& tensors);
/// Returns a one-dimensional view of the bytes of a packed tensor.
at::Tensor bytes_of(const at::Tensor& flat);

/// Splits `dim` into equal `parts`, and returns a view whose row-major order lists one part after
/// the other.
at::Tensor parts_first(const at::Tensor& tensor, std::int64_t dim, int parts);

}  // namespace rankmesh::detail::ops
