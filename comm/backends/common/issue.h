#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "rankmesh/comm/core/communicator.h"
#include "rankmesh/comm/core/torch_private.h"

namespace rankmesh::detail {

/// How much later than our own deadline a backend's timeout expires. That timeout may close the
/// backend's sockets, and the peers would then see this rank as lost before it has found out why it
/// is waiting. So our deadline comes first, and the backend's timeout only frees its worker thread.
inline constexpr Duration kBackendTimeoutLag = std::chrono::seconds(5);

/// Gives a reduce a copy of its input on every member but the root, because some backends, such as
/// Gloo, use that tensor as scratch space.
inline void protect_input(Primitive& primitive, int rank) {
  if (primitive.kind == Primitive::Kind::kReduce && primitive.peer != rank)
    primitive.output = primitive.input.clone();
}

/// Returns the primitive's reduction as c10d's type, with its factor if it has one.
inline c10d::ReduceOp reduce_op_of(const Primitive& primitive) {
  using Op = c10d::ReduceOp;
  constexpr std::array kOps = {Op::SUM, Op::PRODUCT, Op::MIN, Op::MAX,
                               Op::AVG, Op::BAND,    Op::BOR, Op::BXOR};
  const at::Tensor& factor = primitive.factor;
  if (!factor.defined()) return kOps.at(primitive.op.kind());
  using Factor = c10d::NCCLPreMulSumSupplement;
  // The fields are set one by one, because c10d's constructor drops the factor.
  Op op;
  op.op_ = Op::PREMUL_SUM;
  op.supplement_ = factor.is_cpu() ? c10::make_intrusive<Factor>(factor.item<double>())
                                   : c10::make_intrusive<Factor>(factor);
  return op;
}

/// Starts a primitive on a c10d::Backend or c10d::ProcessGroup, using the method names that work on
/// every libtorch from 2.10 on. If `async` is false, the backend may run the primitive on the
/// current stream and return null.
template <typename BackendOrGroup>
c10::intrusive_ptr<c10d::Work> issue(BackendOrGroup& backend, const Primitive& primitive,
                                     Duration timeout, bool async = true) {
  using Kind = Primitive::Kind;
  const c10d::ReduceOp op = reduce_op_of(primitive);
  const int peer = primitive.peer;
  Tensors input = {primitive.input};
  Tensors output = {primitive.output};
  std::vector<Tensors> pieces(primitive.pieces.empty() ? 0 : 1, primitive.pieces);
  switch (primitive.kind) {
    case Kind::kAllReduce:
      return backend.allreduce(output, {.reduceOp = op, .timeout = timeout, .asyncOp = async});
    case Kind::kReduce:
      return backend.reduce(
          output, {.reduceOp = op, .rootRank = peer, .timeout = timeout, .asyncOp = async});
    case Kind::kBroadcast:
      return backend.broadcast(output, {.rootRank = peer, .timeout = timeout, .asyncOp = async});
    case Kind::kAllGather:
      return torch_private::all_gather(
          backend, output[0], input[0],
          c10d::AllgatherOptions{.timeout = timeout, .asyncOp = async});
    case Kind::kReduceScatter:
      return torch_private::reduce_scatter(
          backend, output[0], input[0],
          c10d::ReduceScatterOptions{.reduceOp = op, .timeout = timeout, .asyncOp = async});
    case Kind::kGather:
      return backend.gather(pieces, input,
                            {.rootRank = peer, .timeout = timeout, .asyncOp = async});
    case Kind::kScatter:
      return backend.scatter(output, pieces,
                             {.rootRank = peer, .timeout = timeout, .asyncOp = async});
    case Kind::kAllToAll: {
      const c10d::AllToAllOptions options{.timeout = timeout, .asyncOp = async};
      if (!primitive.arriving.empty())
        return backend.alltoall(output = primitive.arriving, pieces[0], options);
      std::vector<std::int64_t> recv_counts = primitive.recv_counts;
      std::vector<std::int64_t> send_counts = primitive.send_counts;
      return backend.alltoall_base(output[0], input[0], recv_counts, send_counts, options);
    }
    case Kind::kSend:
      return backend.send(input, peer, primitive.tag);
    case Kind::kRecv:
      return backend.recv(output, peer, primitive.tag);
    case Kind::kBarrier:
      break;
  }
  return backend.barrier({.timeout = timeout});
}

/// Fills in the options that all c10d backends share. libtorch labels its own traces with the name
/// and the ranks.
inline void describe_to(c10d::Backend::Options& options, const CommunicatorSpec& spec) {
  const std::vector<int> ranks = spec.members.ranks.to_vector();
  options.timeout = spec.timeout;
  options.group_name =
      spec.members.torch_name() + (spec.is_link ? spec.members.ranks.to_string() : "");
  options.global_ranks_in_group.assign(ranks.begin(), ranks.end());
}

}  // namespace rankmesh::detail
