// The collectives in which every member has tensors of one shape, so that no sizes travel.

#include <algorithm>
#include <map>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/layout.h"
#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/comm/ops/reduction.h"

namespace rankmesh::detail::ops {
namespace {

using Kind = Primitive::Kind;

/// Backends take an input and an output in the same memory in one arrangement only: the smaller
/// is this rank's part of the larger.
bool is_own_part(const at::Tensor& part, const at::Tensor& whole, int rank) {
  const auto* start = static_cast<const std::byte*>(whole.const_data_ptr());
  return part.const_data_ptr() == start + (rank * part.nbytes());
}

void reduce_uneven_shares(Wire& wire, const Reduction& reduction, const Tensors& shares,
                          const at::Tensor& result) {
  const int rank = wire.group().rank;
  const at::Tensor mine = shares[rank].clone(at::MemoryFormat::Contiguous);
  const at::Tensor flat = flat_input(mine);
  for (int owner = 0; owner < wire.group().size(); ++owner) {
    if (shares[owner].numel() > 0)
      reduction.reduce(wire, owner == rank ? flat : flat_input(shares[owner]), owner);
  }
  deliver(wire, flat, result);
}

}  // namespace

Task all_reduce(const GroupInfo& group, const at::Tensor& tensor, const ReduceOptions& options) {
  Arguments arguments(group, "all_reduce", options.timeout);
  arguments.sends(tensor);
  arguments.writes(tensor);
  const Reduction reduction(arguments, tensor, options.op);
  arguments.call.op = options.op;
  arguments.call.uniform = {tensor};
  return {std::move(arguments.call), [=](Wire& wire) {
            const at::Tensor flat = flat_input(tensor);
            reduction.all_reduce(wire, flat);
            deliver(wire, flat, tensor);
            return std::any();
          }};
}

Task all_reduce_fused(const GroupInfo& group, const Tensors& tensors,
                      const ReduceOptions& options) {
  struct Bucket {
    Reduction reduction;
    Tensors tensors;
  };
  Arguments arguments(group, "all_reduce_fused", options.timeout);
  std::map<std::pair<bool, at::ScalarType>, Bucket> buckets;
  for (const at::Tensor& tensor : tensors) {
    arguments.sends(tensor);
    arguments.writes(tensor);
    const Bucket empty{Reduction(arguments, tensor, options.op), {}};
    buckets.try_emplace({tensor.is_cpu(), tensor.scalar_type()}, empty)
        .first->second.tensors.push_back(tensor);
  }
  arguments.call.op = options.op;
  arguments.call.uniform = tensors;
  return {std::move(arguments.call), [buckets = std::move(buckets)](Wire& wire) {
            for (const auto& [key, bucket] : buckets) {
              const at::Tensor flat = flat_input(bucket.tensors);
              bucket.reduction.all_reduce(wire, flat);
              deliver(wire, flat, bucket.tensors);
            }
            return std::any();
          }};
}

Task reduce(const GroupInfo& group, const at::Tensor& tensor, Peer root,
            const ReduceOptions& options) {
  Arguments arguments(group, "reduce", options.timeout);
  const int to = arguments.root(root);
  arguments.sends(tensor);
  if (to == group.rank) arguments.writes(tensor);
  const Reduction reduction(arguments, tensor, options.op);
  arguments.call.op = options.op;
  arguments.call.uniform = {tensor};
  return {std::move(arguments.call), [=](Wire& wire) {
            const at::Tensor flat = flat_input(tensor);
            reduction.reduce(wire, flat, to);
            if (to == wire.group().rank) deliver(wire, flat, tensor);
            return std::any();
          }};
}

Task reduce_scatter(const GroupInfo& group, const at::Tensor& tensor,
                    const ReduceScatterOptions& options) {
  Arguments arguments(group, "reduce_scatter", options.timeout);
  arguments.sends(tensor);
  const Reduction reduction(arguments, tensor, options.op);
  const std::int64_t dim = arguments.dim(options.dim, tensor);
  const std::vector<std::int64_t> shares = arguments.shares("`sizes`", options.sizes, tensor, dim);
  const bool even = std::ranges::count(shares, shares[0]) == group.size();
  Shape shape = tensor.sizes().vec();
  shape[dim] = shares[group.rank];
  const at::Tensor result = arguments.output(options.out, shape, tensor);
  arguments.call.op = options.op;
  arguments.call.uniform = {tensor};
  arguments.call.dim = dim;
  arguments.call.detail =
      even ? fmt::format("dim {}", dim) : fmt::format("dim {}, sizes {}", dim, shares);
  return {std::move(arguments.call), [=](Wire& wire) -> std::any {
            if (!even) {
              reduce_uneven_shares(wire, reduction, tensor.split_with_sizes(shares, dim), result);
              return result;
            }
            const at::Tensor output = flat_output(result);
            at::Tensor input = flat_input(parts_first(tensor, dim, wire.group().size()));
            if (!is_own_part(output, input, wire.group().rank)) input = flat_input(input, output);
            reduction.reduce_scatter(wire, input, output);
            deliver(wire, output, result);
            return result;
          }};
}

Task broadcast(const GroupInfo& group, const at::Tensor& tensor, Peer root,
               const CallOptions& options) {
  Arguments arguments(group, "broadcast", options.timeout);
  const int from = arguments.root(root);
  const bool is_root = from == group.rank;
  is_root ? arguments.sends(tensor) : arguments.writes(tensor);
  arguments.call.uniform = {tensor};
  return {std::move(arguments.call), [=](Wire& wire) {
            const at::Tensor flat = is_root ? flat_input(tensor) : flat_output(tensor);
            const at::Tensor bytes = bytes_of(flat);
            wire.run({.kind = Kind::kBroadcast, .input = bytes, .output = bytes, .peer = from});
            if (!is_root) deliver(wire, flat, tensor);
            return std::any();
          }};
}

Task all_gather(const GroupInfo& group, const at::Tensor& tensor, const AllGatherOptions& options) {
  Arguments arguments(group, "all_gather", options.timeout);
  arguments.sends(tensor);
  const at::Tensor part = tensor.dim() == 0 ? tensor.unsqueeze(0) : tensor;
  const std::int64_t dim = arguments.dim(options.dim, part);
  Shape shape = part.sizes().vec();
  shape[dim] *= group.size();
  const at::Tensor result = arguments.output(options.out, shape, tensor);
  arguments.call.uniform = {tensor};
  arguments.call.dim = dim;
  arguments.call.detail = fmt::format("dim {}", dim);
  return {
      std::move(arguments.call), [=](Wire& wire) -> std::any {
        const at::Tensor parts = parts_first(result, dim, wire.group().size());
        const at::Tensor output = flat_output(parts);
        at::Tensor input = flat_input(tensor);
        if (!is_own_part(input, output, wire.group().rank)) input = flat_input(input, output);
        wire.run({.kind = Kind::kAllGather, .input = bytes_of(input), .output = bytes_of(output)});
        deliver(wire, output, parts);
        return result;
      }};
}

Task barrier(const GroupInfo& group, const CallOptions& options) {
  Arguments arguments(group, "barrier", options.timeout);
  arguments.call.drains_device = !group.device.is_cpu();
  return {std::move(arguments.call), [](Wire& wire) {
            wire.run({.kind = Kind::kBarrier});
            return std::any();
          }};
}

}  // namespace rankmesh::detail::ops
