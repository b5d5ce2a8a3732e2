#include "rankmesh/testing/fake_rank.h"

#include <deque>
#include <map>
#include <mutex>
#include <utility>

#include "rankmesh/comm/ops/codec.h"
#include "rankmesh/groups/session.h"
#include "rankmesh/testing/stand_in.h"

namespace rankmesh {
namespace detail {

struct FakeLog {
  std::mutex mutex;
  std::vector<RecordedCall> calls;
  std::map<std::string, std::deque<Value>> incoming;

  void record(RecordedCall call) {
    const std::scoped_lock lock(mutex);
    calls.push_back(std::move(call));
  }

  std::optional<Value> next_for(const std::string& group) {
    const std::scoped_lock lock(mutex);
    std::deque<Value>& queue = incoming[group];
    if (queue.empty()) return std::nullopt;
    Value value = std::move(queue.front());
    queue.pop_front();
    return value;
  }
};

namespace {

std::int64_t size_in_bytes(at::TensorList tensors) {
  std::size_t bytes = 0;
  for (const at::Tensor& tensor : tensors) bytes += tensor.nbytes();
  return static_cast<std::int64_t>(bytes);
}

std::int64_t size_in_bytes(const Result& thing) {
  if (const auto* value = std::get_if<Value>(&thing)) return std::ssize(encode_value(*value));
  if (const auto* tensor = std::get_if<at::Tensor>(&thing))
    return size_in_bytes(at::TensorList(*tensor));
  Tensors tensors;
  if (const auto* dict = std::get_if<TensorDict>(&thing)) {
    for (const auto& [key, tensor] : *dict) tensors.push_back(tensor);
  }
  return size_in_bytes(at::TensorList(tensors));
}

Result perform_faked(FakeLog& log, const GroupInfo& group, const Task& task) {
  const Call& call = task.call;
  const bool receives = stand_in::receives(group, call);
  const std::optional<Value> arrived = receives ? log.next_for(group.name) : std::nullopt;
  const std::optional<Result> result =
      arrived ? stand_in::as_result(call, *arrived) : stand_in::mirror(group, task);
  if (!result)
    throw ArgumentError(group.context(call.operation) +
                        ": only a peer would know what this call receives; supply that first with "
                        "FakeRank::will_receive");

  std::int64_t bytes = call.sent.empty() ? size_in_bytes(call.argument) : size_in_bytes(call.sent);
  if (receives) bytes = call.written.empty() ? size_in_bytes(*result) : size_in_bytes(call.written);
  // What a rank passes to itself in an exchange is not communication, so it is not recorded.
  if (call.operation != Operation::kExchange)
    log.record({group.name, std::string(name_of(call.operation)), bytes});
  return *result;
}

Value call_own_function(FakeLog& log, GroupImpl& group, int peer, const std::string& name,
                        const CallArguments& arguments) {
  std::int64_t bytes = 0;
  for (const Value& value : arguments.positional) bytes += size_in_bytes(Result(value));
  for (const auto& [keyword, value] : arguments.keywords) bytes += size_in_bytes(Result(value));
  log.record({group.name, "call", bytes});
  try {
    if (const Handler own = group.channels()->job().rpc->server().find(group.name, name))
      return own(arguments);
    throw Error(
        "a FakeRank answers a remote call with its own function, but it serves none of that name");
  } catch (const std::exception& error) {
    throw RemoteError(group.context(Operation::kCall) + ": '" + name + "' on " +
                          group.describe(peer) + " failed: " + error.what(),
                      group.ranks[peer], name, error.what());
  }
}

std::shared_ptr<Job> faked_job(GlobalRank rank, const std::shared_ptr<FakeLog>& log) {
  return stand_in::job_with(rank,
                            {[log](const auto&... call) { return perform_faked(*log, call...); },
                             [log](auto&&... call) { return call_own_function(*log, call...); }});
}

Plan on_one_node_unless_placed(const Spec& spec, std::optional<int> world_size) {
  const Plan plan(spec, world_size);
  return {spec, plan.placement().completed(plan.world_size())};
}

}  // namespace
}  // namespace detail

std::ostream& operator<<(std::ostream& out, const RecordedCall& call) {
  return out << call.group << ' ' << call.operation << " of " << call.bytes << " bytes";
}

FakeRank::FakeRank(const Spec& spec, int rank, std::optional<int> world_size)
    : log_(std::make_shared<detail::FakeLog>()),
      groups_(std::make_shared<detail::Session>(detail::on_one_node_unless_placed(spec, world_size),
                                                GlobalRank(rank), at::kCPU,
                                                detail::faked_job(GlobalRank(rank), log_))) {}

std::vector<RecordedCall> FakeRank::calls() const {
  const std::scoped_lock lock(log_->mutex);
  return log_->calls;
}

std::int64_t FakeRank::bytes(std::string_view group, std::string_view operation) const {
  std::int64_t total = 0;
  for (const RecordedCall& call : calls()) {
    if ((group.empty() || call.group == group) &&
        (operation.empty() || call.operation == operation))
      total += call.bytes;
  }
  return total;
}

void FakeRank::clear_calls() {
  const std::scoped_lock lock(log_->mutex);
  log_->calls.clear();
}

void FakeRank::queue(const std::string& group, Value value) {
  const bool shadow = group.ends_with(".cpu");
  const Group owner = groups_[shadow ? group.substr(0, group.rfind('.')) : group];
  const std::scoped_lock lock(log_->mutex);
  log_->incoming[(shadow ? owner.cpu() : owner).name()].push_back(std::move(value));
}

}  // namespace rankmesh
