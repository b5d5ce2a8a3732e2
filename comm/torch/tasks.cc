#include "rankmesh/comm/torch/tasks.h"

#include <algorithm>
#include <utility>

#include <ATen/ops/cat.h>
#include <ATen/ops/sparse_coo_tensor.h>
#include <torch/version.h>

#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/comm/ops/codec.h"
#include "rankmesh/comm/ops/messages.h"
#include "rankmesh/comm/ops/ops.h"

namespace rankmesh::detail::torch_tasks {
namespace {

at::Tensor flattened(const at::Tensor& tensor) {
  return ops::is_packed(tensor) ? flat_view(tensor) : tensor.reshape(-1);
}

/// Calls `make` with a view of `out` in the `shape` that the operation expects. c10d lets the
/// output of a single-tensor collective have any shape with the right number of elements. If `out`
/// has no such view, the task writes to a buffer, which is then copied to `out`.
template <typename Make>
Task into_any_shape(const at::Tensor& out, at::IntArrayRef shape, const Make& make) {
  if ((out.defined() && !out.is_nested() && out.sizes() == shape) || ops::problem_with(out) ||
      out.numel() != c10::multiply_integers(shape) || ops::overlaps_itself(out))
    return make(out);
  if (ops::is_packed(out)) return make(view_of_memory(out, out.scalar_type(), shape));
  const at::Tensor flat = ops::packed_output(out);
  Task task = make(flat.view(shape));
  task.algorithm = [flat, out, fill = std::move(task.algorithm)](PrimitiveRunner& runner) {
    Result result = fill(runner);
    ops::deliver(runner, flat, out);
    return result;
  };
  return task;
}

}  // namespace

Task all_gather(const GroupInfo& group, const at::Tensor& output, const at::Tensor& input,
                const CallOptions& options) {
  c10::DimVector shape = input.dim() == 0 ? c10::DimVector{1} : c10::DimVector(input.sizes());
  shape[0] *= group.size();
  return into_any_shape(output, shape, [&](const at::Tensor& out) {
    return ops::all_gather(group, input, {0, out, options.timeout});
  });
}

Task all_gather_each(const GroupInfo& group, const std::vector<Tensors>& outputs,
                     const Tensors& inputs, const CallOptions& options) {
  ops::Arguments arguments(group, Operation::kAllGather, options.timeout);
  arguments.one_per_member("the list of outputs", outputs.size());
  if (std::ranges::any_of(outputs,
                          [&](const Tensors& list) { return list.size() != inputs.size(); }))
    arguments.refuse("each member's list of outputs must be as long as the list of inputs");
  std::vector<Task> parts;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    Tensors out;
    for (const Tensors& list : outputs) arguments.writes(out.emplace_back(list[i]));
    arguments.sends(inputs[i]);
    arguments.call.uniform.append(out.begin(), out.end());
    parts.push_back(ops::all_gather_v(group, inputs[i], {ops::shapes_of(out), out}));
  }
  return {std::move(arguments.call), [parts = std::move(parts)](PrimitiveRunner& runner) {
            for (const Task& part : parts) part.algorithm(runner);
            return Result();
          }};
}

Task gather(const GroupInfo& group, const at::Tensor& output, const at::Tensor& input, int root,
            const CallOptions& options) {
  GatherOptions known{std::vector(group.size(), input.sizes().vec()), {}, options.timeout};
  if (root != group.rank) return ops::gather(group, input, root, known);
  ops::Arguments arguments(group, Operation::kGather);
  arguments.writes(output);
  if (output.numel() != input.numel() * group.size())
    arguments.refuse("the output must have as many elements as all members' inputs together");
  c10::DimVector shape(input.sizes());
  shape.insert(shape.begin(), group.size());
  return into_any_shape(output, shape, [&](const at::Tensor& out) {
    known.out = out.detach().unbind();
    return ops::gather(group, input, root, known);
  });
}

Task all_reduce_sparse(const GroupInfo& group, const at::Tensor& tensor,
                       const ReduceArguments& reduction) {
  ops::Arguments arguments(group, Operation::kAllReduce, reduction.options.timeout);
  if (!tensor.is_cpu() || reduction.options.op.kind() != ReduceOp::kSum ||
      reduction.factor.defined())
    arguments.refuse("a sparse tensor can only be summed, and only on the CPU");
  const at::Tensor mine = tensor.detach().coalesce();
  const auto own = torch_private::parts_of_sparse(mine);
  arguments.sends(own.second);
  arguments.call.uniform = {tensor};
  arguments.call.detail = "sparse";
  return {
      std::move(arguments.call), [tensor, mine, own](PrimitiveRunner& runner) {
        const Value entries = to_value(std::tuple(own.first, own.second, mine.sizes().vec()));
        Tensors indices;
        Tensors values;
        for (const std::string& message : ops::all_gather_messages(runner, encode_value(entries))) {
          const auto [where, what, shape] = from_value<std::tuple<at::Tensor, at::Tensor, Shape>>(
              decode_value(message, at::kCPU));
          if (shape != mine.sizes() || what.dtype() != mine.dtype() ||
              where.size(0) != mine.sparse_dim())
            throw MismatchError(runner.group().context(Operation::kAllReduce) +
                                ": the members' sparse tensors differ in shape or dtype");
          indices.push_back(where);
          values.push_back(what);
        }
        tensor.copy_(at::sparse_coo_tensor(at::cat(indices, 1), at::cat(values), mine.sizes(),
                                           mine.options())
                         .coalesce());
        return Result();
      }};
}

Task reduce_scatter(const GroupInfo& group, const at::Tensor& output, const at::Tensor& input,
                    const ReduceArguments& reduction) {
  ops::Arguments(group, Operation::kReduceScatter).check_tensor(input);
  const auto [op, timeout] = reduction.options;
  return into_any_shape(output, {input.numel() / group.size()}, [&](const at::Tensor& out) {
    return ops::reduce_scatter(group, flattened(input), {op, 0, {}, out, timeout},
                               reduction.factor);
  });
}

Task reduce_scatter(const GroupInfo& group, const at::Tensor& output, const Tensors& inputs,
                    const ReduceArguments& reduction) {
  ops::Arguments(group, Operation::kReduceScatter).sends_to_each(inputs);
  // Use the same algorithm as this release's own NCCL class, so that we need no more memory than it
  // does.
  if (TORCH_VERSION_MINOR >= 15 && !inputs[0].is_cpu() && group.size() > 1) {
    return into_any_shape(output, inputs[group.rank].sizes(), [&](const at::Tensor& out) {
      return ops::reduce_scatter(group, inputs, out, reduction.options, reduction.factor);
    });
  }
  std::vector<std::int64_t> sizes;
  for (const at::Tensor& input : inputs) sizes.push_back(input.numel());
  const auto [op, timeout] = reduction.options;
  return into_any_shape(output, {sizes[group.rank]}, [&](const at::Tensor& out) {
    return ops::reduce_scatter(group, ops::flat_input(inputs), {op, 0, sizes, out, timeout},
                               reduction.factor);
  });
}

Task all_to_all(const GroupInfo& group, const at::Tensor& output, const at::Tensor& input,
                const std::vector<std::int64_t>& recv_sizes,
                const std::vector<std::int64_t>& send_sizes, const CallOptions& options) {
  // c10d lets the rows of the input and the output differ in width, so convert rows to elements.
  const auto elements = [&](const char* what, const std::vector<std::int64_t>& rows,
                            const at::Tensor& tensor) {
    ops::Arguments arguments(group, Operation::kAllToAll);
    arguments.check_tensor(tensor);
    std::vector<std::int64_t> counts =
        arguments.shares(what, rows, tensor, arguments.dim(0, tensor));
    for (std::int64_t& count : counts)
      count *= tensor.numel() / std::max<std::int64_t>(tensor.size(0), 1);
    return counts;
  };
  AllToAllOptions shares{.timeout = options.timeout};
  // On a GPU, equal shares keep their empty sizes, because NCCL has a single call for that case. On
  // the CPU the sizes are always filled in, because one member may give them while another does
  // not.
  if (input.is_cuda() && send_sizes.empty() && recv_sizes.empty()) {
    ops::Arguments arguments(group, Operation::kAllToAll);
    for (const at::Tensor* side : {&input, &output}) {
      arguments.check_tensor(*side);
      std::ignore = arguments.equal_share("the sizes", *side, arguments.dim(0, *side));
    }
  } else {
    shares.send_sizes = elements("the input sizes", send_sizes, input);
    shares.recv_sizes = elements("the output sizes", recv_sizes, output);
  }
  return into_any_shape(output, {output.numel()}, [&](const at::Tensor& out) {
    shares.out = out;
    Task task = ops::all_to_all(group, flattened(input), shares);
    if (input.is_cpu()) task.call.sent = {input};  // Traces then show the caller's shape.
    return task;
  });
}

Task recv_from_any(const std::shared_ptr<GroupImpl>& group, const at::Tensor& tensor, int tag) {
  const std::shared_ptr<Channels> channels = group->channels();
  ops::Arguments arguments(*group, Operation::kRecv);
  arguments.route({kAnyPeer, Transfer::Direction::kRecv, tag});
  arguments.writes(tensor);
  if (!tensor.is_cpu()) arguments.refuse("only a CPU tensor can come from any source");
  if (!group->has_peers()) arguments.refuse("there is no other member to receive from");
  arguments.call.uniform = {tensor};
  return {std::move(arguments.call), [=](PrimitiveRunner& /*runner*/) {
            const int source = channels->transfers().source_for(tag);
            Task receive = ops::recv(*group, tensor, source, {}, tag);
            receive.call.through_torch = true;
            group->run(std::move(receive));
            return Result(Value(source));
          }};
}

}  // namespace rankmesh::detail::torch_tasks
