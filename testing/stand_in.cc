#include "rankmesh/testing/stand_in.h"

#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>

#include "rankmesh/testing/local_primitives.h"

namespace rankmesh::detail::stand_in {
namespace {

using enum Operation;

/// A rank that is not the root may pass what it expects, and then that is what it gets.
std::optional<Result> own_guess(const Call& call, int rank) {
  if (call.operation == kBroadcast || call.operation == kBroadcastObject) return call.argument;
  if (call.operation == kBroadcastDict) {
    if (!std::get<TensorDict>(call.argument).empty()) return call.argument;
  } else if (call.operation == kScatterObject) {
    const auto values = std::get<Value>(call.argument).toListRef();
    if (!values.empty()) return values[rank];
  } else if (call.operation == kScatter) {
    if (const auto& tensors = std::get<Tensors>(call.argument); !tensors.empty())
      return call.written.empty() ? tensors[rank].clone() : call.written[0].copy_(tensors[rank]);
    if (!call.written.empty()) return call.written[0].zero_();
  }
  return std::nullopt;
}

}  // namespace

std::shared_ptr<Job> job_with(GlobalRank rank, Hooks hooks) {
  auto job = std::make_shared<Job>();
  job->start_rpc(rank, at::kCPU);
  job->hooks = std::move(hooks);
  job->hooks.perform = [perform = job->hooks.perform](const GroupInfo& group, const Task& task) {
    const at::AutoDispatchBelowADInplaceOrView outside_autograd;
    return perform(group, task);
  };
  return job;
}

bool receives(const GroupInfo& group, const Call& call) {
  if (call.route)
    return call.operation != kExchange && call.route->direction == Transfer::Direction::kRecv;
  return call.root && call.root != group.rank && call.operation != kReduce &&
         call.operation != kGather && call.operation != kGatherObject;
}

std::optional<Result> mirror(const GroupInfo& group, const Task& task) {
  const Call& call = task.call;
  if (receives(group, call) && call.operation != kRecv) return own_guess(call, group.rank);
  if (call.root == group.rank && call.operation == kGatherObject)
    return to_value(Values(group.size(), std::get<Value>(call.argument)));
  const auto run = [&](Primitive& primitive) { run_mirrored(primitive, group.rank, group.size()); };
  Wire wire(group, run);
  return task.algorithm(wire);
}

Result as_result(const Call& call, const Value& arrived) {
  if (std::holds_alternative<Value>(call.argument)) return arrived;
  if (call.operation == kRecvDict || call.operation == kBroadcastDict)
    return from_value<TensorDict>(arrived);
  if (!arrived.isTensor()) {
    auto tensors = from_value<Tensors>(arrived);
    for (std::size_t i = 0; i < call.written.size(); ++i)
      tensors.at(i) = call.written[i].copy_(tensors.at(i));
    return tensors;
  }
  return call.written.empty() ? arrived.toTensor() : call.written[0].copy_(arrived.toTensor());
}

}  // namespace rankmesh::detail::stand_in
