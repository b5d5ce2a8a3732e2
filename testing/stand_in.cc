#include "rankmesh/testing/stand_in.h"

#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/comm/core/joined.h"
#include "rankmesh/comm/live/checks.h"
#include "rankmesh/testing/local_primitives.h"

namespace rankmesh::detail {
namespace {

class MirrorWire final : public Wire {
 public:
  explicit MirrorWire(const GroupInfo& group) : group_(group) {}

  const GroupInfo& group() const override { return group_; }
  bool checking() const override { return false; }
  void run(Primitive primitive) override { run_mirrored(primitive, group_.rank, group_.size()); }
  void then(std::function<void()> step) override { step(); }

 private:
  const GroupInfo& group_;
};

class Failed final : public Completion {
 public:
  explicit Failed(std::exception_ptr error) : error_(std::move(error)) {}

  const std::any& wait() override { std::rethrow_exception(error_); }
  bool ready() override { return true; }
  void when_waitable(std::function<void()> callback) override { callback(); }

 private:
  std::exception_ptr error_;
};

/// A rank that is not the root may pass what it expects, and then that is what it gets.
std::optional<std::any> own_guess(const Call& call, int rank) {
  if (call.operation == "broadcast") return std::any();
  if (call.operation == "broadcast_object") return call.argument;
  if (call.operation == "broadcast_dict") {
    if (!std::any_cast<const TensorDict&>(call.argument).empty()) return call.argument;
  } else if (call.operation == "scatter_object") {
    const auto values = std::any_cast<const Value&>(call.argument).toListRef();
    if (!values.empty()) return values[rank];
  } else if (const auto& tensors = std::any_cast<const Tensors&>(call.argument); !tensors.empty()) {
    return call.written.empty() ? tensors[rank].clone() : call.written[0].copy_(tensors[rank]);
  } else if (!call.written.empty()) {
    return call.written[0].zero_();
  }
  return std::nullopt;
}

}  // namespace

std::shared_ptr<Completion> StandIn::start(Task task) {
  admit(task.call);
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  return join({}, perform(task));
}

std::shared_ptr<Completion> StandIn::start(Batch batch) {
  for (const Task& task : batch.tasks) admit(task.call);
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  for (const Task& task : batch.tasks) perform(task);
  return join({}, std::move(batch.result));
}

c10::intrusive_ptr<c10d::Store> StandIn::store() {
  return {};
}

std::shared_ptr<GroupImpl> StandIn::split(const std::shared_ptr<const void>& /*request*/,
                                          const std::vector<int>& /*members*/,
                                          Duration /*timeout*/) {
  throw ArgumentError(context("split_group") + ": a stand-in cannot be split; use run_ranks");
}

void StandIn::serve(const std::string& function, Handler handler, const ServeOptions& /*options*/) {
  const std::scoped_lock lock(mutex_);
  if (!handler) return void(served_.erase(function));
  if (!served_.emplace(function, std::move(handler)).second)
    throw ArgumentError(context("serve") + ": '" + function + "' is served already");
}

std::shared_ptr<Completion> StandIn::call(Request request) {
  admit({.operation = "call"});
  try {
    return join({}, perform(request));
  } catch (const Error&) {
    return std::make_shared<Failed>(std::current_exception());
  }
}

std::optional<std::any> StandIn::mirror(const Task& task) {
  const Call& call = task.call;
  const std::string_view operation = call.operation;
  if (operation == "recv_object" || operation == "recv_dict") return std::nullopt;
  if (call.root != rank && (operation.starts_with("broadcast") || operation.starts_with("scatter")))
    return own_guess(call, rank);
  if (call.root == rank && operation == "gather_object")
    return to_value(Values(size(), std::any_cast<Value>(call.argument)));
  MirrorWire wire(*this);
  return task.algorithm(wire);
}

Value StandIn::call_own(const Request& request) {
  try {
    std::unique_lock lock(mutex_);
    const auto found = served_.find(request.name);
    if (found == served_.end())
      throw Error(
          "a stand-in answers with this rank's own function, and it serves none of that name");
    const Handler handler = found->second;
    lock.unlock();
    return handler(request.arguments);
  } catch (const std::exception& error) {
    throw RemoteError(context("call") + ": '" + request.name + "' on " + describe(request.peer) +
                          " failed: " + error.what(),
                      ranks[request.peer], request.name, error.what());
  }
}

std::any StandIn::as_result(const Call& call, const Value& arrived) {
  if (call.operation.ends_with("_object")) return arrived;
  if (call.operation.ends_with("_dict")) return from_value<TensorDict>(arrived);
  if (!arrived.isTensor()) {
    auto tensors = from_value<Tensors>(arrived);
    for (std::size_t i = 0; i < call.written.size(); ++i)
      tensors.at(i) = call.written[i].copy_(tensors.at(i));
    return tensors;
  }
  return call.written.empty() ? arrived.toTensor() : call.written[0].copy_(arrived.toTensor());
}

void StandIn::admit(const Call& call) const {
  if (aborted_) throw AbortedError(context(call.operation) + ": the group was aborted or closed");
  if (checks.load().nan) refuse_nan(*this, call);
}

}  // namespace rankmesh::detail
