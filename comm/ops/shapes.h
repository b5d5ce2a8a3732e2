// What the collectives in which shapes may differ between members have in common. Unless the caller
// gives the shapes, they travel over the CPU first, and always to everyone, so that all members
// reach the same verdict.

#pragma once

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/messages.h"
#include "rankmesh/comm/ops/tensor_meta.h"

namespace rankmesh::detail::ops {

using Shapes = std::vector<Shape>;
using Counts = std::vector<std::int64_t>;

/// The shapes of the members' tensors, which must agree in dtype and device and, with `rows`, in
/// every dimension but the first.
Shapes decode_shapes(const PrimitiveRunner& runner, Operation operation, const Messages& messages,
                     bool rows = false);

/// The result of a call: `arrived` itself, or the caller's `out` filled with it.
at::Tensor copy_to_out(PrimitiveRunner& runner, Operation operation, const at::Tensor& arrived,
                       const at::Tensor& out);

Tensors copy_to_out(PrimitiveRunner& runner, Operation operation, Tensors arrived,
                    const Tensors& out);

/// Where a result of this kind is received: in `out`, if that fits it.
at::Tensor receive_buffer(const PrimitiveRunner& runner, const TensorMeta& meta,
                          const at::Tensor& out);

Tensors packed_outputs(const Tensors& tensors);

void deliver_each(PrimitiveRunner& runner, const Tensors& buffers, const Tensors& tensors);

/// Where a list of results is received.
Tensors receive_buffers(const PrimitiveRunner& runner, const Shapes& shapes, const at::Tensor& like,
                        const Tensors& out);

Counts byte_counts(const Shapes& shapes, std::int64_t element_size);

/// Room for tensors of these shapes, end to end.
at::Tensor allocate_flat(const Shapes& shapes, const at::Tensor& like);

/// Whether every member's tensor has this one's shape.
bool all_have_shape_of(const Shapes& shapes, const at::Tensor& tensor);

/// Has the call compare `shapes`, if there are any, and the dtype of `own` between the members.
void compare_shapes(Call& call, const Shapes& shapes, const at::Tensor& own);

/// Checks the options of a call that returns a list.
void check_list_result(Arguments& arguments, const Shapes& shapes, const Tensors& out,
                       const at::Tensor& like);

void check_own_shape(const Arguments& arguments, const Shapes& given, int member,
                     const at::Tensor& tensor);

}  // namespace rankmesh::detail::ops
