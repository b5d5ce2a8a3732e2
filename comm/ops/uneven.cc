// Gathering and scattering tensors whose shapes may differ between members.

#include <algorithm>
#include <numeric>
#include <utility>

#include <torch/version.h>

#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/comm/ops/shapes.h"

namespace rankmesh::detail::ops {
namespace {

using Kind = Primitive::Kind;

Shapes gather_shapes(PrimitiveRunner& runner, Operation operation, const at::Tensor& tensor,
                     const Shapes& given) {
  if (!given.empty()) return given;
  return decode_shapes(runner, operation,
                       all_gather_messages(runner, encode(TensorMeta::of(tensor))));
}

bool all_equal(const Counts& counts) {
  return std::ranges::count(counts, counts[0]) == std::ssize(counts);
}

Counts counts_for_one(int member, const Counts& counts, std::int64_t count) {
  Counts result(counts.size());
  result[member] = count;
  return result;
}

/// Gathers on a device, into `results` that all have as many elements as `tensor`. It uses the same
/// method as this version of torch's own NCCL class, so that it is never slower and needs no more
/// memory.
void all_gather_equal(PrimitiveRunner& runner, const at::Tensor& tensor, const Tensors& results) {
#if TORCH_VERSION_MINOR >= 15
  // The NCCL of these versions fuses the broadcasts into one kernel, which writes straight into the
  // results.
  const Tensors buffers = packed_outputs(results);
  const int rank = runner.group().rank;
  const at::Tensor input = tensor.is_same(buffers[rank]) ? tensor : packed_input(tensor, buffers);
  for (int member = 0; member < std::ssize(buffers); ++member) {
    runner.run({.kind = Kind::kBroadcast,
                .input = member == rank ? input : buffers[member],
                .output = buffers[member],
                .peer = member});
  }
  deliver_each(runner, buffers, results);
#else
  const at::Tensor rows = at::empty({std::ssize(results) * tensor.numel()}, tensor.options());
  runner.run({.kind = Kind::kAllGather, .input = packed_input(tensor), .output = rows});
  deliver(runner, rows, results);
#endif
}

/// Pads the tensors to the longest and makes one all-gather. If padding would more than double the
/// traffic, each member broadcasts its tensor instead.
Tensors all_gather_shaped(PrimitiveRunner& runner, const at::Tensor& tensor, const Shapes& shapes) {
  constexpr std::int64_t kNegligibleBytes = 256 << 10;
  const int members = runner.group().size();
  const Counts counts = byte_counts(shapes, 1);
  const std::int64_t longest = std::ranges::max(counts);
  const std::int64_t beyond_double =
      (longest * members) - (2 * std::reduce(counts.begin(), counts.end()));
  const bool padded = beyond_double * tensor.element_size() <= kNegligibleBytes;

  const at::Tensor rows = at::empty({members, padded ? longest : 0}, tensor.options());
  Tensors result;
  for (int member = 0; member < members; ++member) {
    result.push_back(padded ? rows[member].narrow(0, 0, counts[member]).view(shapes[member])
                            : at::empty(shapes[member], tensor.options()));
  }
  result[runner.group().rank].copy_(tensor);
  if (padded) {
    runner.run({.kind = Kind::kAllGather, .input = rows[runner.group().rank], .output = rows});
    return result;
  }
  for (int member = 0; member < members; ++member) {
    const at::Tensor& buffer = result[member];
    if (counts[member] > 0)
      runner.run({.kind = Kind::kBroadcast, .input = buffer, .output = buffer, .peer = member});
  }
  return result;
}

/// Gathers tensors of equal size. `results` is empty on every member but the root.
void gather_equal(PrimitiveRunner& runner, const at::Tensor& tensor, int root,
                  const Tensors& results) {
  const Tensors buffers = packed_outputs(results);
  runner.run({.kind = Kind::kGather,
              .input = packed_input(tensor, buffers),
              .pieces = buffers,
              .peer = root});
  deliver_each(runner, buffers, results);
}

Tensors gather_any(PrimitiveRunner& runner, const at::Tensor& tensor, const Shapes& given, int root,
                   const Tensors& out) {
  const Shapes shapes = gather_shapes(runner, Operation::kGather, tensor, given);
  const bool is_root = runner.group().rank == root;
  const Counts counts = byte_counts(shapes, tensor.element_size());
  if (all_equal(counts)) {
    Tensors results = receive_buffers(runner, is_root ? shapes : Shapes(), tensor, out);
    gather_equal(runner, tensor, root, results);
    return copy_to_out(runner, Operation::kGather, std::move(results), out);
  }
  const at::Tensor flat = allocate_flat(is_root ? shapes : Shapes(), tensor);
  runner.run({.kind = Kind::kAllToAll,
              .input = packed_input(tensor),
              .output = flat,
              .send_counts = counts_for_one(root, counts, counts[runner.group().rank]),
              .recv_counts = is_root ? counts : Counts(counts.size())});
  return is_root ? copy_to_out(runner, Operation::kGather, unflatten(flat, shapes), out)
                 : Tensors();
}

/// Scatters tensors of equal size. `tensors` is empty on every member but the root.
void scatter_equal(PrimitiveRunner& runner, const Tensors& tensors, int root,
                   const at::Tensor& result) {
  const at::Tensor output = packed_output(result);
  runner.run({.kind = Kind::kScatter,
              .output = output,
              .pieces = packed_inputs(tensors, output),
              .peer = root});
  deliver(runner, output, result);
}

/// Scatters tensors whose sizes in bytes are `counts`.
void scatter_counted(PrimitiveRunner& runner, const Tensors& tensors, const Counts& counts,
                     int root, const at::Tensor& result) {
  if (all_equal(counts)) return scatter_equal(runner, tensors, root, result);
  const at::Tensor output = packed_output(result);
  runner.run({.kind = Kind::kAllToAll,
              .input = tensors.empty() ? allocate_flat({}, output) : flat_input(tensors),
              .output = output,
              .send_counts = tensors.empty() ? Counts(counts.size()) : counts,
              .recv_counts = counts_for_one(root, counts, output.numel() * output.element_size())});
  deliver(runner, output, result);
}

/// Tells every member the dtype, the device and all shapes of the root's list.
std::pair<TensorMeta, Shapes> broadcast_shapes(PrimitiveRunner& runner, const Tensors& tensors,
                                               int root) {
  std::vector<TensorMeta> metas;
  for (const at::Tensor& tensor : tensors) metas.push_back(TensorMeta::of(tensor));
  metas = decode<std::vector<TensorMeta>>(broadcast_message(runner, encode(metas), root));
  Shapes shapes;
  for (const TensorMeta& meta : metas) shapes.push_back(meta.shape);
  return {metas.at(runner.group().rank), shapes};
}

// The functions named `*_any` handle the general case. If the caller has given equal shapes and the
// outputs, as torch() does, the operations below take a shorter path.

Tensors all_gather_any(PrimitiveRunner& runner, const at::Tensor& tensor, const Shapes& given,
                       const Tensors& out) {
  const Shapes shapes = gather_shapes(runner, Operation::kAllGatherV, tensor, given);
  Tensors arrived;
  if (!tensor.is_cpu() && all_equal(byte_counts(shapes, 1))) {
    arrived = receive_buffers(runner, shapes, tensor, out);
    all_gather_equal(runner, tensor, arrived);
  } else {
    arrived = all_gather_shaped(runner, tensor, shapes);
  }
  return copy_to_out(runner, Operation::kAllGatherV, std::move(arrived), out);
}

at::Tensor scatter_any(PrimitiveRunner& runner, const Tensors& outgoing, const Shapes& given,
                       int root, const at::Tensor& out) {
  const auto [mine, shapes] = given.empty() ? broadcast_shapes(runner, outgoing, root)
                                            : std::pair(TensorMeta::of(out), given);
  const at::Tensor arrived = receive_buffer(runner, mine, out);
  scatter_counted(runner, outgoing, byte_counts(shapes, arrived.element_size()), root, arrived);
  return copy_to_out(runner, Operation::kScatter, arrived, out);
}

}  // namespace

Task all_gather_v(const GroupInfo& group, const at::Tensor& tensor, const GatherOptions& options) {
  Arguments arguments(group, Operation::kAllGatherV, options.timeout);
  arguments.sends(tensor);
  check_list_result(arguments, options.shapes, options.out, tensor);
  check_own_shape(arguments, options.shapes, group.rank, tensor);
  compare_shapes(arguments.call, options.shapes, tensor);
  if (!tensor.is_cpu() && all_have_shape_of(options.shapes, tensor) && !options.out.empty()) {
    return {std::move(arguments.call),
            [tensor = tensor, out = options.out](PrimitiveRunner& runner) -> Result {
              all_gather_equal(runner, tensor, out);
              return out;
            }};
  }
  return {std::move(arguments.call), [=](PrimitiveRunner& runner) -> Result {
            return all_gather_any(runner, tensor, options.shapes, options.out);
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
  compare_shapes(arguments.call, options.shapes, tensor);
  if (all_have_shape_of(options.shapes, tensor) && (to != group.rank || !out.empty())) {
    return {std::move(arguments.call),
            [tensor = tensor, to, out = std::move(out)](PrimitiveRunner& runner) -> Result {
              gather_equal(runner, tensor, to, out);
              return out;
            }};
  }
  return {std::move(arguments.call),
          [=, given = options.shapes](PrimitiveRunner& runner) -> Result {
            return gather_any(runner, tensor, given, to, out);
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
    compare_shapes(arguments.call, options.shapes, options.out);
  }
  if (options.out.defined() && all_have_shape_of(options.shapes, options.out)) {
    return {std::move(arguments.call),
            [outgoing = std::move(outgoing), from,
             out = options.out](PrimitiveRunner& runner) -> Result {
              scatter_equal(runner, outgoing, from, out);
              return out;
            }};
  }
  return {std::move(arguments.call), [=](PrimitiveRunner& runner) -> Result {
            return scatter_any(runner, outgoing, options.shapes, from, options.out);
          }};
}

}  // namespace rankmesh::detail::ops
