// The operations that transfer tensors between two members.

#include <algorithm>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/comm/ops/tensor_meta.h"

namespace rankmesh::detail::ops {
namespace {

using Direction = Transfer::Direction;

/// Handles a transfer from this rank to itself. It is a task like the others, so that the copy
/// happens in the right order, and only after every check has passed.
Task copy_to_self(const GroupInfo& group, const at::Tensor& from, const at::Tensor& to) {
  Arguments arguments(group, Operation::kExchange);
  arguments.sends(from);
  arguments.writes(to);
  if (TensorMeta::of(from) != TensorMeta::of(to)) {
    arguments.refuse(fmt::format("this rank sends itself {}, but receives {}",
                                 TensorMeta::of(from).describe(), TensorMeta::of(to).describe()));
  }
  arguments.call.route = {group.rank, Direction::kRecv};
  return {std::move(arguments.call), [=](PrimitiveRunner& /*runner*/) {
            to.copy_(from);
            return Result();
          }};
}

}  // namespace

Task send(const GroupInfo& group, const at::Tensor& tensor, Peer to, const CallOptions& options,
          int tag) {
  Arguments arguments(group, Operation::kSend, options.timeout);
  const int peer = arguments.route(to, Direction::kSend, tag);
  arguments.sends(tensor);
  arguments.call.uniform.push_back(tensor);
  return {std::move(arguments.call), [=](PrimitiveRunner& runner) {
            runner.run({.kind = Primitive::Kind::kSend,
                        .input = packed_input(tensor),
                        .peer = peer,
                        .tag = tag});
            return Result();
          }};
}

Task recv(const GroupInfo& group, const at::Tensor& tensor, Peer from, const CallOptions& options,
          int tag) {
  Arguments arguments(group, Operation::kRecv, options.timeout);
  const int peer = arguments.route(from, Direction::kRecv, tag);
  arguments.writes(tensor);
  arguments.call.uniform.push_back(tensor);
  return {
      std::move(arguments.call), [=](PrimitiveRunner& runner) {
        const at::Tensor buffer = packed_output(tensor);
        runner.run({.kind = Primitive::Kind::kRecv, .output = buffer, .peer = peer, .tag = tag});
        deliver(runner, buffer, tensor);
        return Result();
      }};
}

Batch exchange(const GroupInfo& group, const std::vector<Transfer>& transfers,
               const ExchangeOptions& options, const std::vector<int>& tags) {
  Arguments arguments(group, Operation::kExchange, options.timeout);
  for (const auto& [direction, tensor, peer] : transfers) {
    if (direction == Direction::kSend) {
      arguments.sends(tensor);
    } else {
      arguments.writes(tensor);
    }
  }
  // What is sent is the value from before the exchange, even if a receive overwrites it.
  const auto value_to_send = [&](const at::Tensor& tensor) {
    const auto overlaps = [&](const at::Tensor& other) { return may_overlap(tensor, other); };
    return std::ranges::any_of(arguments.call.written, overlaps) ? tensor.detach().clone() : tensor;
  };

  Batch batch;
  batch.tasks.reserve(transfers.size());
  Tensors to_self;
  Tensors from_self;
  for (std::size_t i = 0; i < transfers.size(); ++i) {
    const auto& [direction, tensor, peer] = transfers[i];
    const int tag = tags.empty() ? 0 : tags[i];
    const bool self = arguments.member("peer", peer) == group.rank;
    if (direction == Direction::kRecv && self) {
      from_self.push_back(tensor);
    } else if (direction == Direction::kRecv) {
      batch.tasks.push_back(recv(group, tensor, peer, {options.timeout}, tag));
    } else if (self) {
      to_self.push_back(value_to_send(tensor));
    } else {
      batch.tasks.push_back(send(group, value_to_send(tensor), peer, {options.timeout}, tag));
    }
  }
  if (to_self.size() != from_self.size()) {
    arguments.refuse(fmt::format("this rank has {} sends to itself, but {} receives from itself",
                                 to_self.size(), from_self.size()));
  }
  for (std::size_t i = 0; i < to_self.size(); ++i)
    batch.tasks.push_back(copy_to_self(group, to_self[i], from_self[i]));
  for (Task& task : batch.tasks) task.call.without_links = !options.links;
  return batch;
}

Batch ring_shift(const GroupInfo& group, const at::Tensor& tensor,
                 const RingShiftOptions& options) {
  Arguments arguments(group, Operation::kRingShift, options.timeout);
  arguments.sends(tensor);
  const at::Tensor result = arguments.output(options.out, tensor.sizes(), tensor);
  const int size = group.size();
  const int shift = options.shift % size;
  Batch batch = exchange(group,
                         {Transfer::send(tensor, (group.rank + size + shift) % size),
                          Transfer::recv(result, (group.rank + size - shift) % size)},
                         {.links = false, .timeout = options.timeout});
  batch.result = result;
  return batch;
}

}  // namespace rankmesh::detail::ops
