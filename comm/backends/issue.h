#pragma once

#include <string>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "rankmesh/comm/core/communicator.h"

namespace rankmesh::detail {

/// Starts a primitive on any c10d backend, by the names that libtorch 2.10 and later all dispatch.
template <typename BackendOrGroup>
c10::intrusive_ptr<c10d::Work> issue(BackendOrGroup& backend, const Primitive& primitive,
                                     Duration timeout) {
  using Kind = Primitive::Kind;
  using Op = c10d::ReduceOp;
  constexpr std::array kOps = {Op::SUM, Op::PRODUCT, Op::MIN, Op::MAX,
                               Op::AVG, Op::BAND,    Op::BOR, Op::BXOR};

  const Op op = kOps.at(primitive.op.kind());
  const int peer = primitive.peer;
  Tensors input = {primitive.input};
  Tensors output = {primitive.output};
  std::vector<Tensors> pieces(primitive.pieces.empty() ? 0 : 1, primitive.pieces);
  switch (primitive.kind) {
    case Kind::kAllReduce:
      return backend.allreduce(output, {.reduceOp = op, .timeout = timeout});
    case Kind::kReduce:
      return backend.reduce(output, {.reduceOp = op, .rootRank = peer, .timeout = timeout});
    case Kind::kBroadcast:
      return backend.broadcast(output, {.rootRank = peer, .timeout = timeout});
    case Kind::kAllGather:
      return backend._allgather_base(output[0], input[0], {.timeout = timeout});
    case Kind::kReduceScatter:
      return backend._reduce_scatter_base(output[0], input[0],
                                          {.reduceOp = op, .timeout = timeout});
    case Kind::kGather:
      return backend.gather(pieces, input, {.rootRank = peer, .timeout = timeout});
    case Kind::kScatter:
      return backend.scatter(output, pieces, {.rootRank = peer, .timeout = timeout});
    case Kind::kAllToAll: {
      std::vector<std::int64_t> recv_counts = primitive.recv_counts;
      std::vector<std::int64_t> send_counts = primitive.send_counts;
      return backend.alltoall_base(output[0], input[0], recv_counts, send_counts,
                                   {.timeout = timeout});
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

/// Sets what every backend's options have. The name and the ranks label libtorch's own traces.
inline void describe_to(c10d::Backend::Options& options, const CommunicatorSpec& spec) {
  const std::vector<int> ranks = spec.members.ranks.to_vector();
  options.timeout = spec.timeout;
  options.group_name = spec.members.name + (spec.is_link ? spec.members.ranks.to_string() : "");
  options.global_ranks_in_group.assign(ranks.begin(), ranks.end());
}

}  // namespace rankmesh::detail
