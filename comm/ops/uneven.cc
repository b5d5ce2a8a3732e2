// The collectives in which shapes may differ between members. Unless the caller gives them, they
// travel over the CPU first, and always to everyone, so that all members reach the same verdict.

#include <algorithm>
#include <numeric>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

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

/// Where a list of results is received, and a fit buffer for each that a backend can fill.
struct Landings {
  Landings(const Wire& wire, const Shapes& shapes, const at::Tensor& like, const Tensors& out) {
    for (std::size_t i = 0; i < shapes.size(); ++i) {
      tensors.push_back(landing(wire, {like.scalar_type(), !like.is_cpu(), shapes[i]},
                                out.empty() ? at::Tensor() : out[i]));
      buffers.push_back(fit_output(tensors.back()));
    }
  }

  Tensors delivered(Wire& wire) const {
    for (std::size_t i = 0; i < tensors.size(); ++i)
      deliver(wire, buffers[i], tensors[i]);
    return tensors;
  }

  Tensors tensors;
  Tensors buffers;
};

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
void check_list_result(Arguments& arguments, const GatherOptions& options, const at::Tensor& like) {
  if (!options.shapes.empty()) {
    arguments.shapes(options.shapes);
    arguments.call.detail = "shapes given";
  }
  if (!options.out.empty()) arguments.one_per_member("`out`", options.out.size());
  for (std::size_t i = 0; i < options.out.size(); ++i) {
    arguments.check_tensor(options.out[i]);
    arguments.output(options.out[i],
                     options.shapes.empty() ? options.out[i].sizes().vec() : options.shapes[i],
                     like);
  }
}

void check_own_shape(const Arguments& arguments, const Shapes& given, int member,
                     const at::Tensor& tensor) {
  if (given.empty() || tensor.sizes() == given[member]) return;
  arguments.refuse(fmt::format("`shapes` gives member {} the shape {}, but its tensor has {}",
                               member, given[member], tensor.sizes().vec()));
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
    wire.run({.kind = Kind::kAllGather,
              .input = rows[wire.group().rank],
              .output = rows});
    return result;
  }
  for (int member = 0; member < members; ++member) {
    const at::Tensor& buffer = result[member];
    if (counts[member] > 0)
      wire.run({.kind = Kind::kBroadcast, .input = buffer, .output = buffer, .peer = member});
  }
  return result;
}

Tensors gather_shaped(Wire& wire, const at::Tensor& tensor, const Shapes& shapes, int root,
                      const Tensors& out) {
  const bool is_root = wire.group().rank == root;
  const Counts counts = byte_counts(shapes, tensor.element_size());
  if (all_equal(counts)) {
    const Landings landings(wire, is_root ? shapes : Shapes(), tensor, out);
    wire.run({.kind = Kind::kGather,
              .input = fit_input(tensor, landings.buffers),
              .pieces = landings.buffers,
              .peer = root});
    return landings.delivered(wire);
  }
  const at::Tensor room = room_for(is_root ? shapes : Shapes(), tensor);
  wire.run({.kind = Kind::kAllToAll,
            .input = fit_input(tensor),
            .output = room,
            .send_counts = only(root, counts, counts[wire.group().rank]),
            .recv_counts = is_root ? counts : Counts(counts.size())});
  return is_root ? unflatten(room, shapes) : Tensors();
}

/// Sends `tensors`, which the root alone has, of `counts` bytes each.
void scatter_counted(Wire& wire, const Tensors& tensors, const Counts& counts, int root,
                     const at::Tensor& result) {
  const at::Tensor output = fit_output(result);
  if (all_equal(counts)) {
    Tensors pieces;
    for (const at::Tensor& tensor : tensors) pieces.push_back(fit_input(tensor, output));
    wire.run({.kind = Kind::kScatter, .output = output, .pieces = std::move(pieces), .peer = root});
  } else {
    wire.run({.kind = Kind::kAllToAll,
              .input = tensors.empty() ? room_for({}, output) : flat_input(tensors),
              .output = output,
              .send_counts = tensors.empty() ? Counts(counts.size()) : counts,
              .recv_counts = only(root, counts, output.numel() * output.element_size())});
  }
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

Tensors all_to_all_listed(Wire& wire, const Tensors& tensors, const Shapes& incoming,
                          const Tensors& out) {
  if (tensors[0].is_cpu() || wire.group().size() == 1) {
    const at::Tensor room = room_for(incoming, tensors[0]);
    all_to_all_flat(wire, flat_input(tensors), shapes_of(tensors), room, incoming);
    return unflatten(room, incoming);
  }
  const Landings landings(wire, incoming, tensors[0], out);
  Tensors pieces;
  for (const at::Tensor& tensor : tensors)
    pieces.push_back(fit_input(tensor, landings.buffers));
  wire.run({.kind = Kind::kAllToAll, .pieces = std::move(pieces), .arriving = landings.buffers});
  return landings.delivered(wire);
}

/// On a device, where the primitive needs no counts.
Task all_to_all_evenly(Arguments& arguments, const at::Tensor& tensor, const at::Tensor& out) {
  std::ignore = arguments.equal_share("`send_sizes`", tensor, arguments.dim(0, tensor));
  at::Tensor result = arguments.output(out, tensor.sizes(), tensor);
  arguments.call.uniform.push_back(tensor);
  return {std::move(arguments.call), [tensor, result = std::move(result)](Wire& wire) -> Result {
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

Shape concatenated(const Shapes& shapes) {
  Shape whole = shapes[0];
  for (std::size_t i = 1; i < shapes.size(); ++i) whole[0] += shapes[i][0];
  return whole;
}

}  // namespace

Task all_gather_v(const GroupInfo& group, const at::Tensor& tensor, const GatherOptions& options) {
  Arguments arguments(group, Operation::kAllGatherV, options.timeout);
  arguments.sends(tensor);
  check_list_result(arguments, options, tensor);
  check_own_shape(arguments, options.shapes, group.rank, tensor);
  return {std::move(arguments.call), [=](Wire& wire) -> Result {
            const Shapes shapes =
                gather_shapes(wire, Operation::kAllGatherV, tensor, options.shapes);
            Tensors arrived = all_gather_shaped(wire, tensor, shapes);
            expect_shapes(wire, Operation::kAllGatherV, options.shapes, shapes);
            return into(wire, Operation::kAllGatherV, std::move(arrived), options.out);
          }};
}

Task gather(const GroupInfo& group, const at::Tensor& tensor, Peer root,
            const GatherOptions& options) {
  Arguments arguments(group, Operation::kGather, options.timeout);
  const int to = arguments.root(root);
  arguments.sends(tensor);
  const Tensors out = to == group.rank ? options.out : Tensors();
  check_list_result(arguments, {options.shapes, out}, tensor);
  check_own_shape(arguments, options.shapes, group.rank, tensor);
  return {std::move(arguments.call), [=, given = options.shapes](Wire& wire) -> Result {
            const Shapes shapes = gather_shapes(wire, Operation::kGather, tensor, given);
            Tensors arrived = gather_shaped(wire, tensor, shapes, to, out);
            expect_shapes(wire, Operation::kGather, given, shapes);
            return into(wire, Operation::kGather, std::move(arrived), out);
          }};
}

Task scatter(const GroupInfo& group, const Tensors& tensors, Peer root,
             const ScatterOptions& options) {
  Arguments arguments(group, Operation::kScatter, options.timeout);
  const int from = arguments.root(root);
  const Tensors outgoing = from == group.rank ? tensors : Tensors();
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
  return {
      std::move(arguments.call), [=](Wire& wire) -> Result {
        const auto [mine, shapes] = options.shapes.empty() || wire.checking()
                                        ? announce(wire, outgoing, from)
                                        : std::pair(TensorMeta::of(options.out), options.shapes);
        const at::Tensor arrived = landing(wire, mine, options.out);
        scatter_counted(wire, outgoing, byte_counts(shapes, arrived.element_size()), from, arrived);
        expect_shapes(wire, Operation::kScatter, options.shapes, shapes);
        return into(wire, Operation::kScatter, arrived, options.out);
      }};
}

Task all_to_all(const GroupInfo& group, const Tensors& tensors, const GatherOptions& options) {
  Arguments arguments(group, Operation::kAllToAll, options.timeout);
  arguments.sends_to_each(tensors);
  arguments.call.argument = tensors;
  check_list_result(arguments, options, tensors[0]);
  check_own_shape(arguments, options.shapes, group.rank, tensors[group.rank]);
  return {std::move(arguments.call), [=](Wire& wire) -> Result {
            const Shapes shapes = options.shapes.empty() || wire.checking()
                                      ? trade_shapes(wire, tensors, false)
                                      : options.shapes;
            Tensors arrived = all_to_all_listed(wire, tensors, shapes, options.out);
            expect_shapes(wire, Operation::kAllToAll, options.shapes, shapes);
            return into(wire, Operation::kAllToAll, std::move(arrived), options.out);
          }};
}

Task all_to_all(const GroupInfo& group, const at::Tensor& tensor, const AllToAllOptions& options) {
  Arguments arguments(group, Operation::kAllToAll, options.timeout);
  arguments.sends(tensor);
  // Equal shares out, with nothing said about the way in, are equal shares in.
  const bool even = options.send_sizes.empty() && options.recv_sizes.empty();
  if (even && !tensor.is_cpu()) return all_to_all_evenly(arguments, tensor, options.out);
  const Counts sent =
      arguments.shares("`send_sizes`", options.send_sizes, tensor, arguments.dim(0, tensor));
  const Shapes given = with_rows(tensor, even ? sent : options.recv_sizes);
  if (!given.empty()) arguments.shapes(given);
  if (!given.empty() && given[group.rank][0] != sent[group.rank]) {
    arguments.refuse(fmt::format("this rank sends itself {} rows, but `recv_sizes` expects {}",
                                 sent[group.rank], given[group.rank][0]));
  }
  if (options.out.defined()) {
    arguments.check_tensor(options.out);
    arguments.output(options.out, given.empty() ? options.out.sizes().vec() : concatenated(given),
                     tensor);
  }
  if (even) arguments.call.uniform = {tensor};
  if (!even) arguments.call.detail = given.empty() ? "send_sizes given" : "recv_sizes given";
  return {
      std::move(arguments.call), [=, out = options.out](Wire& wire) -> Result {
        const Shapes shapes = given.empty() || wire.checking()
                                  ? trade_shapes(wire, tensor.split_with_sizes(sent), true)
                                  : given;
        const at::Tensor arrived =
            landing(wire, {tensor.scalar_type(), !tensor.is_cpu(), concatenated(shapes)}, out);
        const at::Tensor output = fit_output(arrived);
        all_to_all_flat(wire, fit_input(tensor, output), with_rows(tensor, sent), output, shapes);
        deliver(wire, output, arrived);
        expect_shapes(wire, Operation::kAllToAll, given, shapes);
        return into(wire, Operation::kAllToAll, arrived, out);
      }};
}

}  // namespace rankmesh::detail::ops
