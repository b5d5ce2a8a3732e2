#include "rankmesh/testing/scripted_group.h"

#include <atomic>

#include <fmt/format.h>

#include "rankmesh/testing/stand_in.h"

namespace rankmesh {

class ScriptedGroup::Impl final : public detail::StandIn {
 public:
  using StandIn::StandIn;

  std::atomic<ScriptedGroup*> script = nullptr;

 private:
  ScriptedGroup& owner() const {
    if (ScriptedGroup* alive = script) return *alive;
    throw AbortedError("the mock behind the group " + name + " is gone");
  }

  std::any perform(const detail::Task& task) override {
    const detail::Call& call = task.call;
    if (call.operation == "exchange") return *mirror(task);
    if (perform_without_result(call)) return Value();
    // torch() copies a result into place within the algorithm, so that runs in any case.
    const Value scripted = perform_with_result(call);
    const std::optional<std::any> mirrored = mirror(task);
    if (!scripted.isNone()) return as_result(call, scripted);
    if (mirrored) return *mirrored;
    if (call.operation.ends_with("_object")) return Value();
    if (call.operation.ends_with("_dict")) return TensorDict();
    throw ArgumentError(context(call.operation) +
                        ": only the root knows the result; have the mock return one");
  }

  Value perform(const detail::Request& request) override {
    return owner().call(request.peer, request.name, request.arguments.positional);
  }

  bool perform_without_result(const detail::Call& call) const {
    const std::string_view operation = call.operation;
    if (operation == "all_reduce")
      owner().all_reduce(call.uniform[0], *call.op);
    else if (operation == "all_reduce_fused")
      owner().all_reduce_fused(call.uniform, *call.op);
    else if (operation == "reduce")
      owner().reduce(call.uniform[0], *call.root, *call.op);
    else if (operation == "broadcast")
      owner().broadcast(call.uniform[0], *call.root);
    else if (operation == "barrier")
      owner().barrier();
    else if (operation == "send")
      owner().send(call.uniform[0], call.route->peer);
    else if (operation == "recv")
      owner().recv(call.uniform[0].zero_(), call.route->peer);
    else if (operation == "send_dict")
      owner().send_dict(std::any_cast<TensorDict>(call.argument), call.route->peer);
    else if (operation == "send_object")
      owner().send_object(std::any_cast<Value>(call.argument), call.route->peer);
    else
      return false;
    return true;
  }

  [[nodiscard]] Value perform_with_result(const detail::Call& call) const {
    const auto given = []<typename T>(const T& result) -> Value {
      if constexpr (std::same_as<T, at::Tensor>) {
        return result.defined() ? result : Value();
      } else {
        return result.empty() ? Value() : to_value(result);
      }
    };
    const std::string_view operation = call.operation;
    const auto* list = std::any_cast<Tensors>(&call.argument);
    const auto* object = std::any_cast<Value>(&call.argument);
    if (operation == "all_gather") return given(owner().all_gather(call.sent[0], call.dim));
    if (operation == "all_gather_v") return given(owner().all_gather_v(call.sent[0]));
    if (operation == "reduce_scatter")
      return given(owner().reduce_scatter(call.sent[0], *call.op, call.dim));
    if (operation == "gather") return given(owner().gather(call.sent[0], *call.root));
    if (operation == "scatter") return given(owner().scatter(*list, *call.root));
    if (operation == "all_to_all")
      return list != nullptr ? given(owner().all_to_all_list(*list))
                             : given(owner().all_to_all(call.sent[0]));
    if (operation == "recv_dict") return given(owner().recv_dict(call.route->peer));
    if (operation == "broadcast_dict")
      return given(owner().broadcast_dict(std::any_cast<TensorDict>(call.argument), *call.root));
    if (operation == "all_gather_object") return given(owner().all_gather_object(*object));
    if (operation == "broadcast_object") return owner().broadcast_object(*object, *call.root);
    if (operation == "gather_object") return given(owner().gather_object(*object, *call.root));
    if (operation == "scatter_object")
      return owner().scatter_object(object->toListRef().vec(), *call.root);
    return owner().recv_object(call.route->peer);
  }
};

ScriptedGroup::ScriptedGroup(int rank, int size, const std::string& name) {
  if (rank < 0 || rank >= size)
    throw ArgumentError(fmt::format("there is no rank {} in a group of {}", rank, size));
  impl_ = std::make_shared<Impl>(detail::GroupInfo{name, Ranks::range(0, size), rank},
                                 RuntimeSpec().timeout);
  impl_->script = this;
}

ScriptedGroup::~ScriptedGroup() {
  impl_->script = nullptr;
}

Group ScriptedGroup::group() const {
  return Group(impl_);
}

}  // namespace rankmesh
