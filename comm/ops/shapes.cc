#include "rankmesh/comm/ops/shapes.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/comm/types/errors.h"

namespace rankmesh::detail::ops {

Shapes decode_shapes(const PrimitiveRunner& runner, Operation operation, const Messages& messages,
                     bool rows) {
  const auto without_free_sizes = [&](TensorMeta meta) {
    if (!rows) meta.shape.clear();
    if (!meta.shape.empty()) meta.shape[0] = 0;
    return meta;
  };
  const auto first = decode<TensorMeta>(messages[0]);
  Shapes shapes;
  for (const std::string& message : messages) {
    auto meta = decode<TensorMeta>(message);
    if (without_free_sizes(meta) != without_free_sizes(first)) {
      const GroupInfo& group = runner.group();
      throw MismatchError(fmt::format("{}: {} sends {}, but {} sends {}; only {} may differ",
                                      group.context(operation), group.describe(0), first.describe(),
                                      group.describe(static_cast<int>(shapes.size())),
                                      meta.describe(), rows ? "the number of rows" : "the shapes"));
    }
    shapes.push_back(std::move(meta.shape));
  }
  return shapes;
}

at::Tensor copy_to_out(PrimitiveRunner& runner, Operation operation, const at::Tensor& arrived,
                       const at::Tensor& out) {
  if (!out.defined() || out.is_same(arrived)) return arrived;
  if (TensorMeta::of(out) != TensorMeta::of(arrived)) {
    throw MismatchError(fmt::format(
        "{}: `out` is {}, but the data that arrived is {}", runner.group().context(operation),
        TensorMeta::of(out).describe(), TensorMeta::of(arrived).describe()));
  }
  deliver(runner, flat_input(arrived), out);
  return out;
}

Tensors copy_to_out(PrimitiveRunner& runner, Operation operation, Tensors arrived,
                    const Tensors& out) {
  for (std::size_t i = 0; i < out.size(); ++i)
    arrived[i] = copy_to_out(runner, operation, arrived[i], out[i]);
  return arrived;
}

at::Tensor receive_buffer(const PrimitiveRunner& runner, const TensorMeta& meta,
                          const at::Tensor& out) {
  return out.defined() && TensorMeta::of(out) == meta ? out : meta.allocate(runner.group().device);
}

Tensors packed_outputs(const Tensors& tensors) {
  Tensors buffers(tensors.size());
  std::ranges::transform(tensors, buffers.begin(), packed_output);
  return buffers;
}

void deliver_each(PrimitiveRunner& runner, const Tensors& buffers, const Tensors& tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) deliver(runner, buffers[i], tensors[i]);
}

Tensors receive_buffers(const PrimitiveRunner& runner, const Shapes& shapes, const at::Tensor& like,
                        const Tensors& out) {
  Tensors tensors(shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    tensors[i] = receive_buffer(runner, {like.scalar_type(), !like.is_cpu(), shapes[i]},
                                out.empty() ? at::Tensor() : out[i]);
  }
  return tensors;
}

Counts byte_counts(const Shapes& shapes, std::int64_t element_size) {
  Counts counts;
  for (const Shape& shape : shapes) counts.push_back(c10::multiply_integers(shape) * element_size);
  return counts;
}

at::Tensor allocate_flat(const Shapes& shapes, const at::Tensor& like) {
  const Counts counts = byte_counts(shapes, 1);
  return at::empty({std::reduce(counts.begin(), counts.end())}, like.options());
}

bool all_have_shape_of(const Shapes& shapes, const at::Tensor& tensor) {
  return !shapes.empty() &&
         std::ranges::all_of(shapes, [&](const Shape& shape) { return tensor.sizes() == shape; });
}

void compare_shapes(Call& call, const Shapes& shapes, const at::Tensor& own) {
  if (shapes.empty()) return;
  if (all_have_shape_of(shapes, own)) return call.uniform.push_back(own);
  auto given = std::make_shared<GivenShapes>(own.scalar_type());
  for (const Shape& shape : shapes) given->sent.push_back(shape);
  call.given = std::move(given);
}

void check_list_result(Arguments& arguments, const Shapes& shapes, const Tensors& out,
                       const at::Tensor& like) {
  if (!shapes.empty()) {
    arguments.shapes(shapes);
    arguments.call.detail = "shapes given";
  }
  if (!out.empty()) arguments.one_per_member("`out`", out.size());
  arguments.call.written.reserve(out.size());
  for (std::size_t i = 0; i < out.size(); ++i) {
    if (shapes.empty() || !out[i].defined()) arguments.check_tensor(out[i]);
    arguments.output(out[i], shapes.empty() ? out[i].sizes() : shapes[i], like);
  }
}

void check_own_shape(const Arguments& arguments, const Shapes& given, int member,
                     const at::Tensor& tensor) {
  if (given.empty() || tensor.sizes() == given[member]) return;
  arguments.refuse(fmt::format("`shapes` gives member {} the shape {}, but its tensor has {}",
                               member, given[member], tensor.sizes().vec()));
}

}  // namespace rankmesh::detail::ops
