// The all-to-all of a list, and of one tensor's rows.

#include <algorithm>
#include <numeric>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/comm/ops/shapes.h"

namespace rankmesh::detail::ops {
namespace {

using Kind = Primitive::Kind;

Shapes exchange_shapes(PrimitiveRunner& runner, const Tensors& outgoing, bool rows) {
  Messages messages;
  for (const at::Tensor& tensor : outgoing) messages.push_back(encode(TensorMeta::of(tensor)));
  return decode_shapes(runner, Operation::kAllToAll, all_to_all_messages(runner, messages), rows);
}

/// Passes the two lists to the backend as they are. This requires a device and several members.
void all_to_all_into(PrimitiveRunner& runner, Tensors tensors, const Tensors& results) {
  if (std::ranges::all_of(results, is_packed)) {
    return runner.run({.kind = Kind::kAllToAll,
                       .pieces = packed_inputs(std::move(tensors), results),
                       .arriving = results});
  }
  const Tensors buffers = packed_outputs(results);
  all_to_all_into(runner, std::move(tensors), buffers);
  deliver_each(runner, buffers, results);
}

/// The general case, in which the caller need not have given the shapes or `out`.
Tensors all_to_all_any(PrimitiveRunner& runner, const Tensors& tensors, const Shapes& given,
                       const Tensors& out) {
  const Shapes incoming = given.empty() ? exchange_shapes(runner, tensors, false) : given;
  if (tensors[0].is_cpu() || runner.group().size() == 1) {
    const at::Tensor flat = allocate_flat(incoming, tensors[0]);
    runner.run({.kind = Kind::kAllToAll,
                .input = flat_input(tensors),
                .output = flat,
                .send_counts = byte_counts(shapes_of(tensors), flat.element_size()),
                .recv_counts = byte_counts(incoming, flat.element_size())});
    return copy_to_out(runner, Operation::kAllToAll, unflatten(flat, incoming), out);
  }
  Tensors results = receive_buffers(runner, incoming, tensors[0], out);
  all_to_all_into(runner, tensors, results);
  return copy_to_out(runner, Operation::kAllToAll, std::move(results), out);
}

Shapes with_rows(const at::Tensor& tensor, const Counts& rows) {
  Shapes shapes(rows.size(), tensor.sizes().vec());
  for (std::size_t i = 0; i < rows.size(); ++i) shapes[i][0] = rows[i];
  return shapes;
}

void check_expected_rows(const Arguments& arguments, const at::Tensor& tensor, const Counts& sent,
                         const Counts& expected) {
  const int rank = arguments.group().rank;
  if (expected.size() != sent.size() || std::ranges::min(expected) < 0)
    arguments.shapes(with_rows(tensor, expected));
  if (expected[rank] != sent[rank]) {
    arguments.refuse(fmt::format("this rank sends itself {} rows, but `recv_sizes` expects {}",
                                 sent[rank], expected[rank]));
  }
}

/// `sent` and `received` count the rows of `tensor` and of `result`. On a device they may both be
/// empty, which means equal shares.
void all_to_all_rows(PrimitiveRunner& runner, const at::Tensor& tensor, Counts sent,
                     const at::Tensor& result, Counts received) {
  const std::int64_t row = c10::multiply_integers(tensor.sizes().slice(1)) * tensor.element_size();
  for (std::int64_t& count : sent) count *= row;
  for (std::int64_t& count : received) count *= row;
  const at::Tensor output = packed_output(result);
  runner.run({.kind = Kind::kAllToAll,
              .input = packed_input(tensor, output),
              .output = output,
              .send_counts = std::move(sent),
              .recv_counts = std::move(received)});
  deliver(runner, output, result);
}

/// Handles equal shares on a device, where the primitive needs no counts.
Task all_to_all_evenly(Arguments& arguments, const at::Tensor& tensor, const at::Tensor& out) {
  std::ignore = arguments.equal_share("`send_sizes`", tensor, arguments.dim(0, tensor));
  at::Tensor result = arguments.output(out, tensor.sizes(), tensor);
  arguments.call.uniform.push_back(tensor);
  return {std::move(arguments.call),
          [tensor = tensor, result = std::move(result)](PrimitiveRunner& runner) -> Result {
            all_to_all_rows(runner, tensor, {}, result, {});
            return result;
          }};
}

std::shared_ptr<const GivenShapes> given_parts(const Tensors& sent, const Shapes& expected) {
  auto given = std::make_shared<GivenShapes>(sent[0].scalar_type());
  for (const at::Tensor& part : sent) given->sent.push_back(part.sizes());
  for (const Shape& shape : expected) given->expected.push_back(shape);
  return given;
}

std::shared_ptr<const GivenShapes> given_rows(const at::Tensor& tensor, const Counts& sent,
                                              const Counts& expected) {
  auto given = std::make_shared<GivenShapes>(tensor.scalar_type());
  c10::DimVector shape(tensor.sizes());
  for (std::size_t member = 0; member < sent.size(); ++member) {
    shape[0] = sent[member];
    given->sent.push_back(shape);
    shape[0] = expected[member];
    given->expected.push_back(shape);
  }
  return given;
}

}  // namespace

Task all_to_all(const GroupInfo& group, const Tensors& tensors, const GatherOptions& options) {
  Arguments arguments(group, Operation::kAllToAll, options.timeout);
  arguments.sends_to_each(tensors);
  arguments.call.argument = Tensors();  // Tells stand-ins that `sent` was a list.
  check_list_result(arguments, options.shapes, options.out, tensors[0]);
  check_own_shape(arguments, options.shapes, group.rank, tensors[group.rank]);
  if (!options.shapes.empty()) arguments.call.given = given_parts(tensors, options.shapes);
  if (!tensors[0].is_cpu() && group.size() > 1 && !options.shapes.empty() && !options.out.empty()) {
    return {std::move(arguments.call),
            [tensors = tensors, out = options.out](PrimitiveRunner& runner) mutable -> Result {
              all_to_all_into(runner, std::move(tensors), out);
              return std::move(out);
            }};
  }
  return {std::move(arguments.call), [=](PrimitiveRunner& runner) -> Result {
            return all_to_all_any(runner, tensors, options.shapes, options.out);
          }};
}

Task all_to_all(const GroupInfo& group, const at::Tensor& tensor, const AllToAllOptions& options) {
  Arguments arguments(group, Operation::kAllToAll, options.timeout);
  arguments.sends(tensor);
  // If the caller gave no sizes at all, the shares that arrive are equal too.
  const bool even = options.send_sizes.empty() && options.recv_sizes.empty();
  if (even && !tensor.is_cpu()) return all_to_all_evenly(arguments, tensor, options.out);
  Counts sent =
      arguments.shares("`send_sizes`", options.send_sizes, tensor, arguments.dim(0, tensor));
  Counts expected = even ? sent : options.recv_sizes;
  if (!expected.empty()) check_expected_rows(arguments, tensor, sent, expected);
  if (options.out.defined()) {
    if (expected.empty()) arguments.check_tensor(options.out);
    c10::DimVector shape(expected.empty() ? options.out.sizes() : tensor.sizes());
    if (!expected.empty()) shape[0] = std::reduce(expected.begin(), expected.end());
    arguments.output(options.out, shape, tensor);
  }
  if (even) arguments.call.uniform.push_back(tensor);
  if (!even) arguments.call.detail = expected.empty() ? "with send_sizes" : "with recv_sizes";
  if (!even && !expected.empty()) arguments.call.given = given_rows(tensor, sent, expected);
  return {
      std::move(arguments.call),
      [tensor = tensor, sent = std::move(sent), expected = std::move(expected),
       out = options.out](PrimitiveRunner& runner) -> Result {
        if (!expected.empty() && out.defined()) {
          all_to_all_rows(runner, tensor, sent, out, expected);
          return out;
        }
        Counts received = expected;
        if (expected.empty()) {
          for (const Shape& shape : exchange_shapes(runner, tensor.split_with_sizes(sent), true))
            received.push_back(shape[0]);
        }
        TensorMeta meta = TensorMeta::of(tensor);
        meta.shape[0] = std::reduce(received.begin(), received.end());
        const at::Tensor arrived = receive_buffer(runner, meta, out);
        all_to_all_rows(runner, tensor, sent, arrived, received);
        return copy_to_out(runner, Operation::kAllToAll, arrived, out);
      }};
}

}  // namespace rankmesh::detail::ops
