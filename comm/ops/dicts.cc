// The operations on dictionaries of tensors. The keys and shapes travel first, over the CPU, and
// then each tensor travels over the backend for its own device.

#include <utility>

#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/comm/ops/messages.h"
#include "rankmesh/comm/ops/ops.h"
#include "rankmesh/comm/ops/tensor_meta.h"

namespace rankmesh::detail::ops {
namespace {

using Kind = Primitive::Kind;
using Metas = std::map<std::string, TensorMeta>;

/// Checks the tensors, and returns their keys and shapes as a message.
std::string encode_metas(Arguments& arguments, const TensorDict& tensors) {
  Metas metas;
  for (const auto& [key, tensor] : tensors) {
    arguments.sends(tensor);
    metas[key] = TensorMeta::of(tensor);
  }
  return encode(metas);
}

TensorDict allocate(const PrimitiveRunner& runner, const std::string& message) {
  TensorDict tensors;
  for (const auto& [key, meta] : decode<Metas>(message))
    tensors[key] = meta.allocate(runner.group().device);
  return tensors;
}

Tensors buffers_of(const TensorDict& tensors) {
  Tensors buffers;
  for (const auto& [key, tensor] : tensors) {
    if (tensor.numel() > 0) buffers.push_back(packed_input(tensor));
  }
  return buffers;
}

}  // namespace

Task send_dict(const GroupInfo& group, const TensorDict& tensors, Peer to,
               const CallOptions& options) {
  Arguments arguments(group, Operation::kSendDict, options.timeout);
  const int peer = arguments.route(to, Transfer::Direction::kSend);
  const std::string message = encode_metas(arguments, tensors);
  arguments.call.argument = tensors;
  return {std::move(arguments.call), [=](PrimitiveRunner& runner) {
            send_message(runner, message, peer);
            for (const at::Tensor& buffer : buffers_of(tensors))
              runner.run({.kind = Kind::kSend, .input = buffer, .peer = peer});
            return Result();
          }};
}

Task recv_dict(const GroupInfo& group, Peer from, const CallOptions& options) {
  Arguments arguments(group, Operation::kRecvDict, options.timeout);
  const int peer = arguments.route(from, Transfer::Direction::kRecv);
  arguments.call.on_device = !group.device.is_cpu();
  return {std::move(arguments.call), [=](PrimitiveRunner& runner) -> Result {
            TensorDict tensors = allocate(runner, recv_message(runner, peer));
            for (const at::Tensor& buffer : buffers_of(tensors))
              runner.run({.kind = Kind::kRecv, .output = buffer, .peer = peer});
            return tensors;
          }};
}

Task broadcast_dict(const GroupInfo& group, const TensorDict& tensors, Peer root,
                    const CallOptions& options) {
  Arguments arguments(group, Operation::kBroadcastDict, options.timeout);
  const int from = arguments.root(root);
  const bool is_root = from == group.rank;
  const std::string message = is_root ? encode_metas(arguments, tensors) : "";
  arguments.call.argument = tensors;
  if (!is_root) arguments.call.on_device = !group.device.is_cpu();
  return {
      std::move(arguments.call), [=](PrimitiveRunner& runner) -> Result {
        const std::string arrived = broadcast_message(runner, message, from);
        TensorDict result = is_root ? tensors : allocate(runner, arrived);
        for (const at::Tensor& buffer : buffers_of(result)) {
          runner.run({.kind = Kind::kBroadcast, .input = buffer, .output = buffer, .peer = from});
        }
        return result;
      }};
}

}  // namespace rankmesh::detail::ops
