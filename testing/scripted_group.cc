#include "rankmesh/testing/scripted_group.h"

#include <fmt/format.h>

#include "rankmesh/testing/stand_in.h"

namespace rankmesh {
namespace {

using detail::Operation;

/// Converts a method's result to a Value, which is None if the method has left the result to the
/// default.
template <typename T>
Value given(const T& result) {
  if constexpr (std::same_as<T, at::Tensor>) {
    return result.defined() ? result : Value();
  } else {
    return result.empty() ? Value() : to_value(result);
  }
}

/// Calls the method that corresponds to `call`. Returns nothing if that method is void.
std::optional<Value> call_method(ScriptedGroup& script, const detail::Call& call) {
  using enum Operation;
  const int peer = call.route ? call.route->peer : call.root.value_or(0);
  const auto* list = std::get_if<Tensors>(&call.argument);
  const auto* dict = std::get_if<TensorDict>(&call.argument);
  const auto* object = std::get_if<Value>(&call.argument);
  // clang-format off
  switch (call.operation) {
    case kAllReduce: script.all_reduce(call.uniform[0], *call.op); break;
    case kAllReduceFused: script.all_reduce_fused(at::TensorList(call.uniform).vec(), *call.op); break;
    case kReduce: script.reduce(call.uniform[0], peer, *call.op); break;
    case kBroadcast: script.broadcast(call.uniform[0], peer); break;
    case kBarrier: script.barrier(); break;
    case kSend: script.send(call.uniform[0], peer); break;
    case kRecv: script.recv(call.uniform[0].zero_(), peer); break;
    case kSendDict: script.send_dict(*dict, peer); break;
    case kSendObject: script.send_object(*object, peer); break;
    case kAllGather: return given(script.all_gather(call.sent[0], call.dim));
    case kAllGatherV: return given(script.all_gather_v(call.sent[0]));
    case kReduceScatter: return given(script.reduce_scatter(call.sent[0], *call.op, call.dim));
    case kGather: return given(script.gather(call.sent[0], peer));
    case kScatter: return given(script.scatter(*list, peer));
    case kAllToAll: return list != nullptr ? given(script.all_to_all_list(at::TensorList(call.sent).vec()))
                                           : given(script.all_to_all(call.sent[0]));
    case kRecvDict: return given(script.recv_dict(peer));
    case kBroadcastDict: return given(script.broadcast_dict(*dict, peer));
    case kAllGatherObject: return given(script.all_gather_object(*object));
    case kBroadcastObject: return script.broadcast_object(*object, peer);
    case kGatherObject: return given(script.gather_object(*object, peer));
    case kScatterObject: return script.scatter_object(object->toListRef().vec(), peer);
    case kRecvObject: return script.recv_object(peer);
    default: return Value();  // What a rank passes to itself in an exchange.
  }
  // clang-format on
  return std::nullopt;
}

detail::Result perform(ScriptedGroup& script, const detail::GroupInfo& group,
                       const detail::Task& task) {
  const detail::Call& call = task.call;
  const std::optional<Value> scripted = call_method(script, call);
  if (!scripted) return Value();
  // The algorithm must run even if the result is scripted, because for calls through torch() it is
  // what copies the result into place.
  const std::optional<detail::Result> mirrored = detail::stand_in::mirror(group, task);
  if (!scripted->isNone()) return detail::stand_in::as_result(call, *scripted);
  if (mirrored) return *mirrored;
  if (std::holds_alternative<Value>(call.argument)) return Value();
  if (call.operation != Operation::kScatter) return TensorDict();
  throw ArgumentError(group.context(call.operation) +
                      ": only the root knows the result; have the mock return one");
}

}  // namespace

ScriptedGroup::ScriptedGroup(int rank, int size, const std::string& name) {
  if (rank < 0 || rank >= size)
    throw ArgumentError(fmt::format("there is no rank {} in a group of {}", rank, size));
  const auto script = [this, alive = std::weak_ptr(alive_), name]() -> ScriptedGroup& {
    if (alive.expired())
      throw AbortedError("the mock behind the group " + name + " has been destroyed");
    return *this;
  };
  const detail::stand_in::Answers answers{
      .perform = [=](const auto& group,
                     const auto& task) { return perform(script(), group, task); },
      .call =
          [=](const auto& /*group*/, int peer, const auto& function, const auto& arguments) {
            return script().call(peer, function, arguments.positional);
          }};
  impl_ = detail::stand_in::job_with(GlobalRank(rank), answers)
              ->make_group({name, Ranks::range(0, size), rank}, {.timeout = RuntimeSpec().timeout},
                           nullptr);
}

}  // namespace rankmesh
