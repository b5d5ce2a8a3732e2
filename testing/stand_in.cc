#include "rankmesh/testing/stand_in.h"

#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>

#include "rankmesh/comm/core/joined.h"
#include "rankmesh/testing/local_primitives.h"

namespace rankmesh::detail::stand_in {
namespace {

using enum Operation;

/// In a broadcast or scatter, a rank other than the root may pass the value that it expects. This
/// returns that value as the result, if there is one.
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

class StandInGroup final : public GroupImpl {
 public:
  explicit StandInGroup(const Answers& answers, auto&&... arguments)
      : GroupImpl(std::forward<decltype(arguments)>(arguments)...), answers_(answers) {}

  [[nodiscard]] bool has_peers() const override { return false; }

  std::shared_ptr<GroupImpl> split(const std::shared_ptr<const void>& /*request*/,
                                   const std::vector<int>& /*members*/,
                                   Duration /*timeout*/) override {
    throw ArgumentError(context(kSplitGroup) +
                        ": a fake or mock group cannot be split; use run_ranks");
  }

 private:
  std::shared_ptr<Completion> execute(const std::shared_ptr<Channels>& /*current*/, Task&& task,
                                      Blocking /*blocking*/) override {
    const at::AutoDispatchBelowADInplaceOrView outside_autograd;
    return join({}, answers_.perform(*this, task));
  }

  std::shared_ptr<Completion> execute(const std::shared_ptr<Channels>& current, Batch&& batch,
                                      Blocking blocking) override {
    for (Task& task : batch.tasks) execute(current, std::move(task), blocking);
    return join({}, std::move(batch.result));
  }

  std::shared_ptr<Completion> execute_remote(const Channels& /*current*/, const Call& call,
                                             const CallArguments& arguments) override try {
    return join({}, answers_.call(*this, call.route.value().peer, call.detail, arguments));
  } catch (const Error&) {
    return join({}, {}, std::current_exception());
  }

  const Answers& answers_;  // They belong to the job, which the group keeps alive.
};

struct StandInJob final : Job {
  std::shared_ptr<GroupImpl> make_group(const GroupInfo& info, const GroupOptions& options,
                                        std::shared_ptr<GroupImpl> shadow) override {
    return std::make_shared<StandInGroup>(answers, info, shared_from_this(), options,
                                          std::move(shadow));
  }

  Answers answers;
};

}  // namespace

std::shared_ptr<Job> job_with(GlobalRank rank, Answers answers) {
  auto job = std::make_shared<StandInJob>();
  job->answers = std::move(answers);
  job->holds_resources = false;
  job->start_rpc(rank, at::kCPU);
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
  PrimitiveRunner runner(group, run);
  return task.algorithm(runner);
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
