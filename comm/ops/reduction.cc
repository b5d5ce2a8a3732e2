#include "rankmesh/comm/ops/reduction.h"

#include <ATen/ops/empty.h>
#include <fmt/format.h>

#include "rankmesh/comm/core/combine.h"
#include "rankmesh/comm/ops/buffers.h"

namespace rankmesh::detail::ops {
namespace {

using Kind = Primitive::Kind;

/// Returns the names of the reductions that a dtype supports, as an error lists them.
std::string_view reductions_for(at::ScalarType dtype) {
  switch (dtype) {
    case at::kHalf:
    case at::kBFloat16:
    case at::kFloat:
    case at::kDouble:
      return "sum product min max avg";
    case at::kComplexHalf:
    case at::kComplexFloat:
    case at::kComplexDouble:
      return "sum avg";
    case at::kBool:
    case at::kByte:
    case at::kChar:
    case at::kShort:
    case at::kInt:
    case at::kLong:
    case at::kUInt16:
    case at::kUInt32:
      return "sum product min max band bor bxor";
    case at::kUInt64:
      return "sum product band bor bxor";
    default:
      return "";
  }
}

at::ScalarType backend_dtype_for(at::ScalarType dtype, bool divides) {
  switch (c10::toRealValueType(dtype)) {
    case at::kBool:
      return at::kByte;
    case at::kShort:
    case at::kUInt16:
      return at::kInt;
    case at::kUInt32:
    case at::kUInt64:
      return at::kLong;
    case at::kHalf:
    case at::kBFloat16:
      // The sum may overflow where the average does not.
      return divides ? at::kFloat : c10::toRealValueType(dtype);
    default:
      return c10::toRealValueType(dtype);
  }
}

/// As in torch, a sum of booleans is their "or" and a product their "and".
ReduceOp on_booleans(ReduceOp op) {
  if (op == ReduceOp::kSum || op == ReduceOp::kBitOr) return ReduceOp::kMax;
  if (op == ReduceOp::kProduct || op == ReduceOp::kBitAnd) return ReduceOp::kMin;
  return op;
}

at::Tensor real_view(const at::Tensor& buffer) {
  return buffer.is_complex() ? flat_view(buffer, c10::toRealValueType(buffer.scalar_type()))
                             : buffer;
}

}  // namespace

Reduction::Reduction(Arguments& arguments, const at::Tensor& tensor, ReduceOp op,
                     const at::Tensor& factor) {
  const at::ScalarType dtype = tensor.scalar_type();
  const std::string_view allowed = reductions_for(dtype);
  if (allowed.find(op.name()) == std::string_view::npos) {
    arguments.refuse(fmt::format(
        "{} takes no {} reduction (it supports: {}); convert the tensor first",
        c10::getDtypeNames(dtype).first, op.name(), allowed.empty() ? "none" : allowed));
  }
  arguments.call.op = op;
  op_ = dtype == at::kBool ? on_booleans(op) : op;
  divides_ = op_ == ReduceOp::kAvg && tensor.is_cpu();
  gathers_ = op_.is_bitwise() && !tensor.is_cpu();
  backend_dtype_ = backend_dtype_for(dtype, divides_);
  if (divides_) op_ = ReduceOp::kSum;
  if (!factor.defined()) return;
  if (!tensor.is_floating_point() && !tensor.is_complex())
    arguments.refuse("PREMUL_SUM takes floating-point tensors; convert the tensor first");
  if (factor.numel() != 1 || factor.is_complex() ||
      !(factor.is_cpu() || factor.device() == tensor.device()))
    arguments.refuse(
        "the factor of PREMUL_SUM must be one real number, on the CPU or on the tensor's device");
  // NCCL would round the factor to bfloat16, and torch's own backends garble it.
  const bool native = tensor.is_cuda() && backend_dtype_ != at::kBFloat16 &&
                      (factor.is_cpu() || factor.scalar_type() == backend_dtype_);
  at::Tensor& stored = native ? backend_factor_ : own_factor_;
  stored = factor.detach().reshape({});
}

void Reduction::all_reduce(PrimitiveRunner& runner, const at::Tensor& buffer) const {
  if (gathers_) return gather_and_combine(runner, buffer, buffer);
  const at::Tensor reduced = scaled_input(buffer, true);
  runner.run({.kind = Kind::kAllReduce,
              .input = reduced,
              .output = reduced,
              .op = op_,
              .factor = backend_factor_});
  finish(runner, reduced, buffer);
}

void Reduction::reduce(PrimitiveRunner& runner, const at::Tensor& input, int root,
                       const at::Tensor& output) const {
  const bool is_root = runner.group().rank == root;
  const bool in_place = !is_root || !output.defined();
  const at::Tensor& result = in_place ? input : output;
  if (gathers_) return gather_and_combine(runner, input, is_root ? result : at::Tensor());
  const at::Tensor sent = scaled_input(input, /*may_change=*/is_root && in_place);
  const at::Tensor reduced = in_place ? sent : in_backend_dtype(output);
  runner.run({.kind = Kind::kReduce,
              .input = sent,
              .output = reduced,
              .peer = root,
              .op = op_,
              .factor = backend_factor_});
  if (is_root) finish(runner, reduced, result);
}

void Reduction::reduce_scatter(PrimitiveRunner& runner, const at::Tensor& input,
                               const at::Tensor& output) const {
  if (gathers_) {
    const at::Tensor whole = at::empty({input.numel()}, input.options());
    gather_and_combine(runner, input, whole);
    return deliver(runner, whole.narrow(0, runner.group().rank * output.numel(), output.numel()),
                   output);
  }
  const at::Tensor reduced = in_backend_dtype(output);
  runner.run({.kind = Kind::kReduceScatter,
              .input = scaled_input(input, false),
              .output = reduced,
              .op = op_,
              .factor = backend_factor_});
  finish(runner, reduced, output);
}

at::Tensor Reduction::in_backend_dtype(const at::Tensor& buffer) const {
  if (buffer.scalar_type() == backend_dtype_) return buffer;
  const at::Tensor real = real_view(buffer);
  return real.itemsize() == c10::elementSize(backend_dtype_) ? flat_view(real, backend_dtype_)
                                                             : real.to(backend_dtype_);
}

at::Tensor Reduction::scaled_input(const at::Tensor& buffer, bool may_change) const {
  at::Tensor reduced = in_backend_dtype(buffer);
  if (!own_factor_.defined()) return reduced;
  return may_change ? reduced.mul_(own_factor_) : reduced.mul(own_factor_);
}

void Reduction::finish(PrimitiveRunner& runner, const at::Tensor& reduced,
                       const at::Tensor& buffer) const {
  if (divides_) runner.then([reduced, members = runner.group().size()] { reduced.div_(members); });
  if (!reduced.is_same(buffer)) deliver(runner, reduced, real_view(buffer));
}

void Reduction::gather_and_combine(PrimitiveRunner& runner, const at::Tensor& input,
                                   const at::Tensor& output) const {
  const int members = runner.group().size();
  const at::Tensor mine = bytes_of(input);
  const at::Tensor all = at::empty({members, mine.numel()}, mine.options());
  runner.run({.kind = Kind::kAllGather, .input = mine, .output = flat_view(all)});
  if (!output.defined()) return;
  runner.then([all, members, result = bytes_of(output), op = op_] {
    result.copy_(all[0]);
    for (int member = 1; member < members; ++member) combine(result, result, all[member], op);
  });
}

}  // namespace rankmesh::detail::ops
