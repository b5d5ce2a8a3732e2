// Helpers for the collectives whose shapes may differ between members. Unless the caller gives the
// shapes, they are first exchanged over the CPU. They always go to every member, so that all
// members agree on whether the call is valid.

#pragma once

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/messages.h"
#include "rankmesh/comm/ops/tensor_meta.h"

namespace rankmesh::detail::ops {

using Shapes = std::vector<Shape>;
using Counts = std::vector<std::int64_t>;

/// Returns the shapes in `messages`, which hold a TensorMeta from each member. Throws MismatchError
/// unless the tensors agree in dtype and device and, if `rows` is true, in every dimension but the
/// first.
Shapes decode_shapes(const PrimitiveRunner& runner, Operation operation, const Messages& messages,
                     bool rows = false);

/// Returns the result of a call, which is `out` filled with `arrived`, or `arrived` itself if the
/// caller gave no `out`. Throws MismatchError if `out` does not match. That happens only after the
/// data has moved, so that the other members finish and the group stays in step.
at::Tensor copy_to_out(PrimitiveRunner& runner, Operation operation, const at::Tensor& arrived,
                       const at::Tensor& out);

/// Does the same for a list. `out` may be empty.
Tensors copy_to_out(PrimitiveRunner& runner, Operation operation, Tensors arrived,
                    const Tensors& out);

/// Returns the tensor to receive a result in, which is `out` if that matches `meta`, and otherwise
/// a new tensor.
at::Tensor receive_buffer(const PrimitiveRunner& runner, const TensorMeta& meta,
                          const at::Tensor& out);

/// Applies packed_output() to each tensor.
Tensors packed_outputs(const Tensors& tensors);

/// Applies deliver() to each buffer and its tensor.
void deliver_each(PrimitiveRunner& runner, const Tensors& buffers, const Tensors& tensors);

/// Applies receive_buffer() to a list of results, which have the dtype and device of `like`.
Tensors receive_buffers(const PrimitiveRunner& runner, const Shapes& shapes, const at::Tensor& like,
                        const Tensors& out);

/// Returns the size in bytes of a tensor of each shape.
Counts byte_counts(const Shapes& shapes, std::int64_t element_size);

/// Returns a one-dimensional tensor that can hold tensors of these shapes end to end.
at::Tensor allocate_flat(const Shapes& shapes, const at::Tensor& like);

/// Returns whether shapes were given, and all of them equal the shape of `tensor`.
bool all_have_shape_of(const Shapes& shapes, const at::Tensor& tensor);

/// If `shapes` were given, makes the call check that the members agree on them and on the dtype of
/// `own`.
void compare_shapes(Call& call, const Shapes& shapes, const at::Tensor& own);

/// Checks the options `shapes` and `out` of a call that returns a list.
void check_list_result(Arguments& arguments, const Shapes& shapes, const Tensors& out,
                       const at::Tensor& like);

/// If shapes were given, checks that `tensor` has the one given for `member`.
void check_own_shape(const Arguments& arguments, const Shapes& given, int member,
                     const at::Tensor& tensor);

}  // namespace rankmesh::detail::ops
