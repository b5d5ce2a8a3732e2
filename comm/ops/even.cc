// The collectives in which every member has tensors of one shape, so that no sizes travel.

#include <algorithm>
#include <map>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/comm/ops/reduction.h"
#include "rankmesh/comm/ops/shapes.h"

namespace rankmesh::detail::ops {
namespace {

using Kind = Primitive::Kind;

/// Returns whether `part` is this rank's part of `whole`. That is the only way in which backends
/// allow an input and an output to share memory.
bool is_own_part(const at::Tensor& part, const at::Tensor& whole, int rank) {
  const auto* start = static_cast<const std::byte*>(whole.const_data_ptr());
  return part.const_data_ptr() == start + (rank * part.nbytes());
}

std::string describe_dim(std::int64_t dim) {
  return dim == 0 ? "dim 0" : fmt::format("dim {}", dim);
}

void reduce_uneven_shares(PrimitiveRunner& runner, const Reduction& reduction,
                          const Tensors& shares, const at::Tensor& result) {
  const int rank = runner.group().rank;
  const at::Tensor mine = shares[rank].clone(at::MemoryFormat::Contiguous);
  const at::Tensor flat = flat_input(mine);
  for (int owner = 0; owner < runner.group().size(); ++owner) {
    if (shares[owner].numel() > 0)
      reduction.reduce(runner, owner == rank ? flat : flat_input(shares[owner]), owner);
  }
  deliver(runner, flat, result);
}

}  // namespace

Task all_reduce(const GroupInfo& group, const at::Tensor& tensor, const ReduceOptions& options,
                const at::Tensor& factor) {
  Arguments arguments(group, Operation::kAllReduce, options.timeout);
  arguments.updates(tensor);
  const Reduction reduction(arguments, tensor, options.op, factor);
  arguments.call.uniform.push_back(tensor);
  return {std::move(arguments.call), [reduction, tensor = tensor](PrimitiveRunner& runner) {
            const at::Tensor buffer = packed_input(tensor);
            reduction.all_reduce(runner, buffer);
            deliver(runner, buffer, tensor);
            return Result();
          }};
}

Task all_reduce_fused(const GroupInfo& group, const Tensors& tensors, const ReduceOptions& options,
                      const at::Tensor& factor) {
  struct Bucket {
    Reduction reduction;
    Tensors tensors;
  };
  // NCCL fuses the calls itself. On the CPU, copying into one buffer pays off only for small
  // tensors.
  constexpr std::size_t kLargestToCopy = 1 << 20;
  Arguments arguments(group, Operation::kAllReduceFused, options.timeout);
  std::vector<Bucket> buckets;
  std::map<at::ScalarType, std::size_t> shared_bucket;
  for (const at::Tensor& tensor : tensors) {
    arguments.updates(tensor);
    const Reduction reduction(arguments, tensor, options.op, factor);
    std::size_t index = buckets.size();
    if (tensor.is_cpu() && tensor.nbytes() <= kLargestToCopy)
      index = shared_bucket.try_emplace(tensor.scalar_type(), index).first->second;
    if (index == buckets.size()) buckets.push_back({reduction, {}});
    buckets[index].tensors.push_back(tensor);
  }
  arguments.call.op = options.op;  // The list may be empty.
  arguments.call.uniform.assign(tensors.begin(), tensors.end());
  return {std::move(arguments.call), [buckets = std::move(buckets),
                                      in_place = !any_overlap(tensors)](PrimitiveRunner& runner) {
            Tensors flats;
            for (const auto& [reduction, parts] : buckets)
              flats.push_back(in_place && parts.size() == 1 ? packed_input(parts[0])
                                                            : flat_input(parts));
            for (std::size_t i = 0; i < buckets.size(); ++i) {
              const auto& [reduction, parts] = buckets[i];
              reduction.all_reduce(runner, flats[i]);
              if (parts.size() == 1) {
                deliver(runner, flats[i], parts[0]);
              } else {
                deliver(runner, flats[i], parts);
              }
            }
            return Result();
          }};
}

Task reduce(const GroupInfo& group, const at::Tensor& tensor, Peer root,
            const ReduceOptions& options, const at::Tensor& factor) {
  Arguments arguments(group, Operation::kReduce, options.timeout);
  const int to = arguments.root(root);
  arguments.sends(tensor);
  if (to == group.rank) arguments.writes(tensor);
  const Reduction reduction(arguments, tensor, options.op, factor);
  arguments.call.uniform.push_back(tensor);
  return {std::move(arguments.call), [=, tensor = tensor](PrimitiveRunner& runner) {
            const at::Tensor buffer = packed_input(tensor);
            reduction.reduce(runner, buffer, to);
            if (to == runner.group().rank) deliver(runner, buffer, tensor);
            return Result();
          }};
}

Task reduce_scatter(const GroupInfo& group, const at::Tensor& tensor,
                    const ReduceScatterOptions& options, const at::Tensor& factor) {
  Arguments arguments(group, Operation::kReduceScatter, options.timeout);
  arguments.sends(tensor);
  const Reduction reduction(arguments, tensor, options.op, factor);
  const std::int64_t dim = arguments.dim(options.dim, tensor);
  const std::vector<std::int64_t> shares =
      options.sizes.empty() ? Shape() : arguments.shares("`sizes`", options.sizes, tensor, dim);
  const bool even = shares.empty() || std::ranges::count(shares, shares[0]) == group.size();
  c10::DimVector shape(tensor.sizes());
  shape[dim] = even ? arguments.equal_share("`sizes`", tensor, dim) : shares[group.rank];
  at::Tensor result = arguments.output(options.out, shape, tensor);
  arguments.call.uniform.push_back(tensor);
  arguments.call.dim = dim;
  arguments.call.detail = even ? describe_dim(dim) : fmt::format("dim {}, sizes {}", dim, shares);
  if (!even)
    compare_shapes(arguments.call, shapes_of(tensor.split_with_sizes(shares, dim)), result);
  return {
      std::move(arguments.call),
      [=, tensor = tensor, result = std::move(result)](PrimitiveRunner& runner) mutable -> Result {
        if (!even) {
          reduce_uneven_shares(runner, reduction, tensor.split_with_sizes(shares, dim), result);
          return result;
        }
        const at::Tensor output = packed_output(result);
        at::Tensor input = packed_input(parts_first(tensor, dim, runner.group().size()));
        if (!is_own_part(output, input, runner.group().rank)) input = packed_input(input, output);
        reduction.reduce_scatter(runner, input, output);
        deliver(runner, output, result);
        return std::move(result);
      }};
}

Task reduce_scatter(const GroupInfo& group, const Tensors& shares, const at::Tensor& out,
                    const ReduceOptions& options, const at::Tensor& factor) {
  Arguments arguments(group, Operation::kReduceScatter, options.timeout);
  arguments.sends_to_each(shares);
  const at::Tensor& own = shares[group.rank];
  const Reduction reduction(arguments, own, options.op, factor);
  arguments.output(out, own.sizes(), own);
  arguments.call.uniform.assign(shares.begin(), shares.end());
  return {std::move(arguments.call),
          [reduction, shares = shares, out = out](PrimitiveRunner& runner) -> Result {
            const at::Tensor output = packed_output(out);
            for (int owner = 0; owner < std::ssize(shares); ++owner) {
              if (shares[owner].numel() == 0) continue;
              at::Tensor input = packed_input(shares[owner]);
              if (owner != runner.group().rank || !is_own_part(input, output, 0))
                input = packed_input(input, output);
              reduction.reduce(runner, input, owner, output);
            }
            deliver(runner, output, out);
            return out;
          }};
}

Task broadcast(const GroupInfo& group, const at::Tensor& tensor, Peer root,
               const CallOptions& options) {
  Arguments arguments(group, Operation::kBroadcast, options.timeout);
  const int from = arguments.root(root);
  const bool is_root = from == group.rank;
  if (is_root) {
    arguments.sends(tensor);
  } else {
    arguments.writes(tensor);
  }
  arguments.call.uniform.push_back(tensor);
  return {std::move(arguments.call), [=, tensor = tensor](PrimitiveRunner& runner) {
            const at::Tensor buffer = is_root ? packed_input(tensor) : packed_output(tensor);
            runner.run({.kind = Kind::kBroadcast, .input = buffer, .output = buffer, .peer = from});
            if (!is_root) deliver(runner, buffer, tensor);
            return Result();
          }};
}

Task all_gather(const GroupInfo& group, const at::Tensor& tensor, const AllGatherOptions& options) {
  Arguments arguments(group, Operation::kAllGather, options.timeout);
  arguments.sends(tensor);
  const bool is_scalar = tensor.dim() == 0;
  const std::int64_t dim = is_scalar ? arguments.dim(options.dim, tensor.unsqueeze(0))
                                     : arguments.dim(options.dim, tensor);
  c10::DimVector shape(tensor.sizes());
  if (is_scalar) shape.push_back(1);
  shape[dim] *= group.size();
  at::Tensor result = arguments.output(options.out, shape, tensor);
  arguments.call.uniform.push_back(tensor);
  arguments.call.dim = dim;
  arguments.call.detail = describe_dim(dim);
  return {std::move(arguments.call),
          [dim, tensor = tensor,
           result = std::move(result)](PrimitiveRunner& runner) mutable -> Result {
            const at::Tensor parts = parts_first(result, dim, runner.group().size());
            const at::Tensor output = packed_output(parts);
            at::Tensor input = packed_input(tensor);
            if (!is_own_part(input, output, runner.group().rank))
              input = packed_input(input, output);
            runner.run({.kind = Kind::kAllGather, .input = std::move(input), .output = output});
            deliver(runner, output, parts);
            return std::move(result);
          }};
}

Task barrier(const GroupInfo& group, const CallOptions& options) {
  Arguments arguments(group, Operation::kBarrier, options.timeout);
  // Frameworks count on a barrier to connect NCCL.
  const bool on_device = !group.device.is_cpu();
  arguments.call.on_device = arguments.call.blocks_host = on_device;
  return {std::move(arguments.call), [on_device](PrimitiveRunner& runner) {
            runner.run({.kind = Kind::kBarrier, .is_device_barrier = on_device});
            return Result();
          }};
}

}  // namespace rankmesh::detail::ops
