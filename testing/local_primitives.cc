#include "rankmesh/testing/local_primitives.h"

#include <cstring>

#include <ATen/ops/cat.h>

#include "rankmesh/comm/core/combine.h"
#include "rankmesh/comm/core/digest.h"

namespace rankmesh::detail {
namespace {

using Kind = Primitive::Kind;
using Members = std::vector<const Primitive*>;

void require(bool holds) {
  if (!holds) throw CallsDiffer();
}

void move_bytes(const at::Tensor& from, std::size_t from_offset, const at::Tensor& to,
                std::size_t to_offset, std::size_t count) {
  require(from_offset + count <= from.nbytes() && to_offset + count <= to.nbytes());
  if (count > 0) std::memmove(&memory_of(to)[to_offset], &memory_of(from)[from_offset], count);
}

void move_all(const at::Tensor& from, const at::Tensor& to) {
  require(from.nbytes() == to.nbytes());
  move_bytes(from, 0, to, 0, from.nbytes());
}

at::Tensor reduced(const Members& members) {
  at::Tensor total = members[0]->input.clone();
  for (std::size_t i = 1; i < members.size(); ++i)
    combine(total, total, members[i]->input, members[i]->op);
  return total;
}

void all_to_all_together(const Members& members) {
  std::vector<std::size_t> received(members.size());
  for (std::size_t from = 0; from < members.size(); ++from) {
    std::size_t sent = 0;
    for (std::size_t to = 0; to < members.size(); ++to) {
      const std::int64_t count = members[from]->send_counts[to];
      move_bytes(members[from]->input, sent, members[to]->output, received[to], count);
      sent += count;
      received[to] += count;
    }
  }
}

/// Returns the result of reducing `size` copies of `values`.
at::Tensor reduced_copies(const at::Tensor& values, ReduceOp op, int size) {
  if (op == ReduceOp::kSum) return values.mul(size);
  if (op == ReduceOp::kProduct) return values.pow(size);
  return op == ReduceOp::kBitXor ? values.mul(size % 2) : values;
}

}  // namespace

void run_together(const Members& members) {
  const Primitive& first = *members[0];
  const CallHeader header = CallHeader::of(first);
  if (first.is_transfer()) {
    if (!CallHeader::of(*members[1]).accepts(header)) throw CallsDiffer(header);
    return move_all(first.input, members[1]->output);
  }
  Digest merged = header.digest;
  for (std::size_t i = 1; i < members.size(); ++i) merged.merge(CallHeader::of(*members[i]).digest);
  require(merged.is_agreed());

  const Primitive& root = *members[first.peer];
  at::Tensor whole;
  if (first.kind == Kind::kAllToAll) return all_to_all_together(members);
  if (first.kind == Kind::kAllGather) {
    Tensors inputs;
    for (const Primitive* member : members) inputs.push_back(member->input);
    whole = at::cat(inputs);
  } else if (first.reduces()) {
    whole = reduced(members);
  }
  for (std::size_t i = 0; i < members.size(); ++i) {
    const Primitive& member = *members[i];
    switch (first.kind) {
      case Kind::kReduce:
        if (&member == &root) move_all(whole, member.output);
        break;
      case Kind::kAllReduce:
      case Kind::kAllGather:
        move_all(whole, member.output);
        break;
      case Kind::kReduceScatter:
        move_bytes(whole, i * member.output.nbytes(), member.output, 0, member.output.nbytes());
        break;
      case Kind::kBroadcast:
        move_all(root.input, member.output);
        break;
      case Kind::kGather:
        move_all(member.input, root.pieces[i]);
        break;
      case Kind::kScatter:
        move_all(root.pieces[i], member.output);
        break;
      default:
        break;
    }
  }
}

void run_mirrored(const Primitive& primitive, int rank, int size) {
  const at::Tensor& input = primitive.input;
  const at::Tensor& output = primitive.output;
  const bool is_root = primitive.peer == rank;
  switch (primitive.kind) {
    case Kind::kReduce:
    case Kind::kAllReduce:
      if (is_root || primitive.kind == Kind::kAllReduce)
        move_all(reduced_copies(input, primitive.op, size), output);
      return;
    case Kind::kReduceScatter:
      return move_all(reduced_copies(input.narrow(0, rank * output.numel(), output.numel()),
                                     primitive.op, size),
                      output);
    case Kind::kAllGather:
      for (int member = 0; member < size; ++member)
        move_bytes(input, 0, output, member * input.nbytes(), input.nbytes());
      return;
    case Kind::kGather:
      for (const at::Tensor& piece : primitive.pieces) move_all(input, piece);
      return;
    case Kind::kAllToAll:
      if (primitive.send_counts == primitive.recv_counts) return move_all(input, output);
      output.zero_();
      return;
    case Kind::kScatter:
      if (is_root) return move_all(primitive.pieces[rank], output);
      output.zero_();
      return;
    case Kind::kBroadcast:
    case Kind::kRecv:
      if (!is_root) output.zero_();
      return;
    default:
      return;
  }
}

}  // namespace rankmesh::detail
