// The collectives in which shapes may differ between members. Unless the caller gives them, they
// travel over the CPU first, and always to everyone, so that all members reach the same verdict.

#include <algorithm>
#include <numeric>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/version.h>

#include "rankmesh/comm/errors.h"
#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/layout.h"
#include "rankmesh/comm/ops/messages.h"
#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/comm/ops/tensor_meta.h"

namespace rankmesh::detail::ops {
namespace {

using Kind = Primitive::Kind;
using Shapes = std::vector<Shape>;
using Counts = std::vector<std::int64_t>;

/// The shapes of the members' tensors, which must agree in dtype and device and, with `rows`, in
/// every dimension but the first.
Shapes shapes_in(const Wire& wire, Operation operation, const Messages& messages,
                 bool rows = false) {
  const auto without_free_sizes = [&](TensorMeta meta) {
    rows && !meta.shape.empty() ? void(meta.shape[0] = 0) : meta.shape.clear();
    return meta;
  };
  const auto first = decode<TensorMeta>(messages[0]);
  Shapes shapes;
  for (const std::string& message : messages) {
    auto meta = decode<TensorMeta>(message);
    if (without_free_sizes(meta) != without_free_sizes(first)) {
      const GroupInfo& group = wire.group();
      throw MismatchError(fmt::format("{}: {} sends {}, but {} sends {}; only {} may differ",
                                      group.context(operation), group.describe(0), first.describe(),
                                      group.describe(static_cast<int>(shapes.size())),
                                      meta.describe(), rows ? "the number of rows" : "the shapes"));
    }
    shapes.push_back(std::move(meta.shape));
  }
  return shapes;
}

Shapes gather_shapes(Wire& wire, Operation operation, const at::Tensor& tensor,
                     const Shapes& given) {
  if (!given.empty() && !wire.checking()) return given;
  return shapes_in(wire, operation, all_gather_messages(wire, encode(TensorMeta::of(tensor))));
}

Shapes trade_shapes(Wire& wire, const Tensors& outgoing, bool rows) {
  Messages messages;
  for (const at::Tensor& tensor : outgoing) messages.push_back(encode(TensorMeta::of(tensor)));
  return shapes_in(wire, Operation::kAllToAll, all_to_all_messages(wire, messages), rows);
}

/// What this rank alone expected turned out wrong. It is said after the data has moved, so that the
/// other members finish and the group stays in step.
void expect(const Wire& wire, Operation operation, const std::string& expected,
            const std::string& arrived) {
  if (expected == arrived) return;
  throw MismatchError(fmt::format("{}: expected {}, but {} arrived",
                                  wire.group().context(operation), expected, arrived));
}

void expect_shapes(const Wire& wire, Operation operation, const Shapes& given,
                   const Shapes& arrived) {
  if (given.empty() || given == arrived) return;
  expect(wire, operation, fmt::format("the shapes {}", given), fmt::format("{}", arrived));
}

/// The result of a call: `arrived` itself, or the caller's `out` filled with it.
at::Tensor into(Wire& wire, Operation operation, const at::Tensor& arrived, const at::Tensor& out) {
  if (!out.defined() || out.is_same(arrived)) return arrived;
  expect(wire, operation, TensorMeta::of(out).describe() + " for `out`",
         TensorMeta::of(arrived).describe() + " for `out`");
  deliver(wire, flat_input(arrived), out);
  return out;
}

Tensors into(Wire& wire, Operation operation, Tensors arrived, const Tensors& out) {
  for (std::size_t i = 0; i < out.size(); ++i)
    arrived[i] = into(wire, operation, arrived[i], out[i]);
  return arrived;
}

/// Where a result of this kind is received: in `out`, if that fits it.
at::Tensor landing(const Wire& wire, const TensorMeta& meta, const at::Tensor& out) {
  return out.defined() && TensorMeta::of(out) == meta ? out : meta.allocate(wire.group().device);
}

/// Whether every member's tensor has this one's shape.
bool all_have_shape_of(const Shapes& shapes, const at::Tensor& tensor) {
  return !shapes.empty() &&
         std::ranges::all_of(shapes, [&](const Shape& shape) { return tensor.sizes() == shape; });
}

Shapes same_for_all(const Wire& wire, const at::Tensor& tensor) {
  Shapes shapes(wire.group().size(), tensor.sizes().vec());
  return shapes;
}

Tensors fit_outputs(const Tensors& tensors) {
  Tensors buffers(tensors.size());
  std::ranges::transform(tensors, buffers.begin(), fit_output);
  return buffers;
}

Tensors fit_inputs(const Tensors& tensors, at::TensorList outputs) {
  Tensors buffers(tensors.size());
  std::ranges::transform(tensors, buffers.begin(),
                         [&](const at::Tensor& tensor) { return fit_input(tensor, outputs); });
  return buffers;
}

void deliver_each(Wire& wire, const Tensors& buffers, const Tensors& tensors) {
  for (std::size_t i = 0; i < tensors.size(); ++i) deliver(wire, buffers[i], tensors[i]);
}

/// Where a list of results is received.
Tensors landings(const Wire& wire, const Shapes& shapes, const at::Tensor& like,
                 const Tensors& out) {
  Tensors tensors(shapes.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    tensors[i] = landing(wire, {like.scalar_type(), !like.is_cpu(), shapes[i]},
                         out.empty() ? at::Tensor() : out[i]);
  }
  return tensors;
}

Counts byte_counts(const Shapes& shapes, std::int64_t element_size) {
  Counts counts;
  for (const Shape& shape : shapes) counts.push_back(numel_of(shape) * element_size);
  return counts;
}

bool all_equal(const Counts& counts) {
  return std::ranges::count(counts, counts[0]) == std::ssize(counts);
}

Counts only(int member, const Counts& counts, std::int64_t count) {
  Counts result(counts.size());
  result[member] = count;
  return result;
}

/// Room for tensors of these shapes, end to end.
at::Tensor room_for(const Shapes& shapes, const at::Tensor& like) {
  const Counts counts = byte_counts(shapes, 1);
  return at::empty({std::reduce(counts.begin(), counts.end())}, like.options());
}

/// Checks the options of a call that returns a list.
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

/// On a device, into `results` of the tensor's shape. It takes the way that this torch's own NCCL
/// class takes, so that it is never slower and needs no more memory.
void all_gather_equal(Wire& wire, const at::Tensor& tensor, const Tensors& results) {
#if TORCH_VERSION_MINOR >= 15
  // Their NCCL makes one kernel of these, which writes straight into the results.
  const Tensors buffers = fit_outputs(results);
  const int rank = wire.group().rank;
  const at::Tensor input = tensor.is_same(buffers[rank]) ? tensor : fit_input(tensor, buffers);
  for (int member = 0; member < std::ssize(buffers); ++member) {
    wire.run({.kind = Kind::kBroadcast,
              .input = member == rank ? input : buffers[member],
              .output = buffers[member],
              .peer = member});
  }
  deliver_each(wire, buffers, results);
#else
  const at::Tensor rows = at::empty({std::ssize(results) * tensor.numel()}, tensor.options());
  wire.run({.kind = Kind::kAllGather, .input = fit_input(tensor), .output = rows});
  deliver(wire, rows, results);
#endif
}

/// One all-gather, padded to the longest, unless that would more than double the traffic.
Tensors all_gather_shaped(Wire& wire, const at::Tensor& tensor, const Shapes& shapes) {
  constexpr std::int64_t kPaddingThatIsFree = 1 << 16;
  const int members = wire.group().size();
  const Counts counts = byte_counts(shapes, 1);
  const std::int64_t longest = std::ranges::max(counts);
  const bool padded =
      longest * members <= (2 * std::reduce(counts.begin(), counts.end())) + kPaddingThatIsFree;

  const at::Tensor rows = at::empty({members, padded ? longest : 0}, tensor.options());
  Tensors result;
  for (int member = 0; member < members; ++member) {
    result.push_back(padded ? rows[member].narrow(0, 0, counts[member]).view(shapes[member])
                            : at::empty(shapes[member], tensor.options()));
  }
  result[wire.group().rank].copy_(tensor);
  if (padded) {
    wire.run({.kind = Kind::kAllGather, .input = rows[wire.group().rank], .output = rows});
    return result;
  }
  for (int member = 0; member < members; ++member) {
    const at::Tensor& buffer = result[member];
    if (counts[member] > 0)
      wire.run({.kind = Kind::kBroadcast, .input = buffer, .output = buffer, .peer = member});
  }
  return result;
}

/// `results` is empty off the root.
void gather_equal(Wire& wire, const at::Tensor& tensor, int root, const Tensors& results) {
  const Tensors buffers = fit_outputs(results);
  wire.run({.kind = Kind::kGather,
            .input = fit_input(tensor, buffers),
            .pieces = buffers,
            .peer = root});
  deliver_each(wire, buffers, results);
}

Tensors gather_shaped(Wire& wire, const at::Tensor& tensor, const Shapes& shapes, int root,
                      const Tensors& out) {
  const bool is_root = wire.group().rank == root;
  const Counts counts = byte_counts(shapes, tensor.element_size());
  if (all_equal(counts)) {
    Tensors results = landings(wire, is_root ? shapes : Shapes(), tensor, out);
    gather_equal(wire, tensor, root, results);
    return results;
  }
  const at::Tensor room = room_for(is_root ? shapes : Shapes(), tensor);
  wire.run({.kind = Kind::kAllToAll,
            .input = fit_input(tensor),
            .output = room,
            .send_counts = only(root, counts, counts[wire.group().rank]),
            .recv_counts = is_root ? counts : Counts(counts.size())});
  return is_root ? unflatten(room, shapes) : Tensors();
}

/// Sends `tensors`, which the root alone has.
void scatter_equal(Wire& wire, const Tensors& tensors, int root, const at::Tensor& result) {
  const at::Tensor output = fit_output(result);
  wire.run({.kind = Kind::kScatter,
            .output = output,
            .pieces = fit_inputs(tensors, output),
            .peer = root});
  deliver(wire, output, result);
}

/// The same for tensors of `counts` bytes each.
void scatter_counted(Wire& wire, const Tensors& tensors, const Counts& counts, int root,
                     const at::Tensor& result) {
  if (all_equal(counts)) return scatter_equal(wire, tensors, root, result);
  const at::Tensor output = fit_output(result);
  wire.run({.kind = Kind::kAllToAll,
            .input = tensors.empty() ? room_for({}, output) : flat_input(tensors),
            .output = output,
            .send_counts = tensors.empty() ? Counts(counts.size()) : counts,
            .recv_counts = only(root, counts, output.numel() * output.element_size())});
  deliver(wire, output, result);
}

/// Tells every member the dtype, the device and all shapes of the root's list.
std::pair<TensorMeta, Shapes> announce(Wire& wire, const Tensors& tensors, int root) {
  std::vector<TensorMeta> metas;
  for (const at::Tensor& tensor : tensors) metas.push_back(TensorMeta::of(tensor));
  metas = decode<std::vector<TensorMeta>>(broadcast_message(wire, encode(metas), root));
  Shapes shapes;
  for (const TensorMeta& meta : metas) shapes.push_back(meta.shape);
  return {metas.at(wire.group().rank), shapes};
}

void all_to_all_flat(Wire& wire, const at::Tensor& input, const Shapes& outgoing,
                     const at::Tensor& output, const Shapes& incoming) {
  wire.run({.kind = Kind::kAllToAll,
            .input = input,
            .output = output,
            .send_counts = byte_counts(outgoing, input.element_size()),
            .recv_counts = byte_counts(incoming, input.element_size())});
}

/// For several members on a device, where a backend takes the lists as they are.
void all_to_all_into(Wire& wire, const Tensors& tensors, const Tensors& results) {
  if (std::ranges::all_of(results, is_fit)) {
    return wire.run(
        {.kind = Kind::kAllToAll, .pieces = fit_inputs(tensors, results), .arriving = results});
  }
  const Tensors buffers = fit_outputs(results);
  all_to_all_into(wire, tensors, buffers);
  deliver_each(wire, buffers, results);
}

Tensors all_to_all_listed(Wire& wire, const Tensors& tensors, const Shapes& incoming,
                          const Tensors& out) {
  if (tensors[0].is_cpu() || wire.group().size() == 1) {
    const at::Tensor room = room_for(incoming, tensors[0]);
    all_to_all_flat(wire, flat_input(tensors), shapes_of(tensors), room, incoming);
    return unflatten(room, incoming);
  }
  Tensors results = landings(wire, incoming, tensors[0], out);
  all_to_all_into(wire, tensors, results);
  return results;
}

/// On a device, where the primitive needs no counts.
Task all_to_all_evenly(Arguments& arguments, const at::Tensor& tensor, const at::Tensor& out) {
  std::ignore = arguments.equal_share("`send_sizes`", tensor, arguments.dim(0, tensor));
  at::Tensor result = arguments.output(out, tensor.sizes(), tensor);
  arguments.call.uniform.push_back(tensor);
  return {
      std::move(arguments.call),
      [tensor = tensor, result = std::move(result)](Wire& wire) -> Result {
        const at::Tensor output = fit_output(result);
        wire.run({.kind = Kind::kAllToAll, .input = fit_input(tensor, output), .output = output});
        deliver(wire, output, result);
        return result;
      }};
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

/// `sent` and `received` count the rows of `tensor` and of `result`.
void all_to_all_rows(Wire& wire, const at::Tensor& tensor, Counts sent, const at::Tensor& result,
                     Counts received) {
  const std::int64_t row = numel_of(tensor.sizes().slice(1)) * tensor.element_size();
  for (std::int64_t& count : sent) count *= row;
  for (std::int64_t& count : received) count *= row;
  const at::Tensor output = fit_output(result);
  wire.run({.kind = Kind::kAllToAll,
            .input = fit_input(tensor, output),
            .output = output,
            .send_counts = std::move(sent),
            .recv_counts = std::move(received)});
  deliver(wire, output, result);
}

Shape concatenated(const Shapes& shapes) {
  Shape whole = shapes[0];
  for (std::size_t i = 1; i < shapes.size(); ++i) whole[0] += shapes[i][0];
  return whole;
}

// These take shapes of any kind, `given` or not. Where the caller has given the shapes and the
// outputs, as torch() always does, the operations below go round them, unless they are checking.

Tensors all_gather_any(Wire& wire, const at::Tensor& tensor, const Shapes& given,
                       const Tensors& out) {
  const Shapes shapes = gather_shapes(wire, Operation::kAllGatherV, tensor, given);
  Tensors arrived;
  if (!tensor.is_cpu() && all_have_shape_of(shapes, tensor)) {
    arrived = landings(wire, shapes, tensor, out);
    all_gather_equal(wire, tensor, arrived);
  } else {
    arrived = all_gather_shaped(wire, tensor, shapes);
  }
  expect_shapes(wire, Operation::kAllGatherV, given, shapes);
  return into(wire, Operation::kAllGatherV, std::move(arrived), out);
}

Tensors gather_any(Wire& wire, const at::Tensor& tensor, const Shapes& given, int root,
                   const Tensors& out) {
  const Shapes shapes = gather_shapes(wire, Operation::kGather, tensor, given);
  Tensors arrived = gather_shaped(wire, tensor, shapes, root, out);
  expect_shapes(wire, Operation::kGather, given, shapes);
  return into(wire, Operation::kGather, std::move(arrived), out);
}

at::Tensor scatter_any(Wire& wire, const Tensors& outgoing, const Shapes& given, int root,
                       const at::Tensor& out) {
  const auto [mine, shapes] = given.empty() || wire.checking()
                                  ? announce(wire, outgoing, root)
                                  : std::pair(TensorMeta::of(out), given);
  const at::Tensor arrived = landing(wire, mine, out);
  scatter_counted(wire, outgoing, byte_counts(shapes, arrived.element_size()), root, arrived);
  expect_shapes(wire, Operation::kScatter, given, shapes);
  return into(wire, Operation::kScatter, arrived, out);
}

Tensors all_to_all_any(Wire& wire, const Tensors& tensors, const Shapes& given,
                       const Tensors& out) {
  const Shapes shapes =
      given.empty() || wire.checking() ? trade_shapes(wire, tensors, false) : given;
  Tensors arrived = all_to_all_listed(wire, tensors, shapes, out);
  expect_shapes(wire, Operation::kAllToAll, given, shapes);
  return into(wire, Operation::kAllToAll, std::move(arrived), out);
}

}  // namespace

Task all_gather_v(const GroupInfo& group, const at::Tensor& tensor, const GatherOptions& options) {
  Arguments arguments(group, Operation::kAllGatherV, options.timeout);
  arguments.sends(tensor);
  check_list_result(arguments, options.shapes, options.out, tensor);
  check_own_shape(arguments, options.shapes, group.rank, tensor);
  if (!tensor.is_cpu() && all_have_shape_of(options.shapes, tensor) && !options.out.empty()) {
    return {std::move(arguments.call), [tensor = tensor, out = options.out](Wire& wire) -> Result {
              if (wire.checking())
                return all_gather_any(wire, tensor, same_for_all(wire, tensor), out);
              all_gather_equal(wire, tensor, out);
              return out;
            }};
  }
  return {std::move(arguments.call), [=](Wire& wire) -> Result {
            return all_gather_any(wire, tensor, options.shapes, options.out);
          }};
}

Task gather(const GroupInfo& group, const at::Tensor& tensor, Peer root,
            const GatherOptions& options) {
  Arguments arguments(group, Operation::kGather, options.timeout);
  const int to = arguments.root(root);
  arguments.sends(tensor);
  Tensors out = to == group.rank ? options.out : Tensors();
  check_list_result(arguments, options.shapes, out, tensor);
  check_own_shape(arguments, options.shapes, group.rank, tensor);
  if (all_have_shape_of(options.shapes, tensor) && (to != group.rank || !out.empty())) {
    return {std::move(arguments.call),
            [tensor = tensor, to, out = std::move(out)](Wire& wire) -> Result {
              if (wire.checking())
                return gather_any(wire, tensor, same_for_all(wire, tensor), to, out);
              gather_equal(wire, tensor, to, out);
              return out;
            }};
  }
  return {std::move(arguments.call), [=, given = options.shapes](Wire& wire) -> Result {
            return gather_any(wire, tensor, given, to, out);
          }};
}

Task scatter(const GroupInfo& group, const Tensors& tensors, Peer root,
             const ScatterOptions& options) {
  Arguments arguments(group, Operation::kScatter, options.timeout);
  const int from = arguments.root(root);
  Tensors outgoing = from == group.rank ? tensors : Tensors();
  if (from == group.rank) arguments.sends_to_each(tensors);
  if (!tensors.empty()) arguments.one_per_member("the list", tensors.size());
  if (options.out.defined()) arguments.writes(options.out);
  arguments.call.argument = tensors;
  if (options.shapes.empty()) {
    if (from != group.rank) arguments.call.on_device = !group.device.is_cpu();
  } else {
    arguments.shapes(options.shapes);
    if (!options.out.defined())
      arguments.refuse("`shapes` needs `out`, which gives the dtype and the device");
    check_own_shape(arguments, options.shapes, group.rank, options.out);
    for (int to = 0; to < std::ssize(outgoing); ++to)
      check_own_shape(arguments, options.shapes, to, outgoing[to]);
    if (!outgoing.empty()) arguments.output(options.out, options.shapes[from], outgoing[from]);
    arguments.call.detail = "shapes given";
  }
  if (options.out.defined() && all_have_shape_of(options.shapes, options.out)) {
    return {std::move(arguments.call),
            [outgoing = std::move(outgoing), from, out = options.out](Wire& wire) -> Result {
              if (wire.checking())
                return scatter_any(wire, outgoing, same_for_all(wire, out), from, out);
              scatter_equal(wire, outgoing, from, out);
              return out;
            }};
  }
  return {std::move(arguments.call), [=](Wire& wire) -> Result {
            return scatter_any(wire, outgoing, options.shapes, from, options.out);
          }};
}

Task all_to_all(const GroupInfo& group, const Tensors& tensors, const GatherOptions& options) {
  Arguments arguments(group, Operation::kAllToAll, options.timeout);
  arguments.sends_to_each(tensors);
  arguments.call.argument = Tensors();  // That it is a list is all that `sent` does not say.
  check_list_result(arguments, options.shapes, options.out, tensors[0]);
  check_own_shape(arguments, options.shapes, group.rank, tensors[group.rank]);
  if (!tensors[0].is_cpu() && group.size() > 1 && !options.shapes.empty() && !options.out.empty()) {
    return {std::move(arguments.call),
            [tensors = tensors, out = options.out](Wire& wire) -> Result {
              if (wire.checking()) return all_to_all_any(wire, tensors, shapes_of(out), out);
              all_to_all_into(wire, tensors, out);
              return out;
            }};
  }
  return {std::move(arguments.call), [=](Wire& wire) -> Result {
            return all_to_all_any(wire, tensors, options.shapes, options.out);
          }};
}

Task all_to_all(const GroupInfo& group, const at::Tensor& tensor, const AllToAllOptions& options) {
  Arguments arguments(group, Operation::kAllToAll, options.timeout);
  arguments.sends(tensor);
  // Equal shares out, with nothing said about the way in, are equal shares in.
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
  return {std::move(arguments.call),
          [tensor = tensor, sent = std::move(sent), expected = std::move(expected),
           out = options.out](Wire& wire) -> Result {
            if (!expected.empty() && out.defined() && !wire.checking()) {
              all_to_all_rows(wire, tensor, sent, out, expected);
              return out;
            }
            const Shapes given = with_rows(tensor, expected);
            const Shapes shapes = given.empty() || wire.checking()
                                      ? trade_shapes(wire, tensor.split_with_sizes(sent), true)
                                      : given;
            Counts received;
            for (const Shape& shape : shapes) received.push_back(shape[0]);
            const at::Tensor arrived =
                landing(wire, {tensor.scalar_type(), !tensor.is_cpu(), concatenated(shapes)}, out);
            all_to_all_rows(wire, tensor, sent, arrived, received);
            expect_shapes(wire, Operation::kAllToAll, given, shapes);
            return into(wire, Operation::kAllToAll, arrived, out);
          }};
}

}  // namespace rankmesh::detail::ops
