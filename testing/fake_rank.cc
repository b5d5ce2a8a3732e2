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

std::int64_t size_in_bytes(const Tensors& tensors) {
  std::size_t bytes = 0;
  for (const at::Tensor& tensor : tensors) bytes += tensor.nbytes();
  return static_cast<std::int64_t>(bytes);
}

std::int64_t size_in_bytes(const std::any& thing) {
  if (const auto* value = std::any_cast<Value>(&thing)) return std::ssize(encode_value(*value));
  if (const auto* tensor = std::any_cast<at::Tensor>(&thing))
    return size_in_bytes(Tensors{*tensor});
  Tensors tensors;
  if (const auto* dict = std::any_cast<TensorDict>(&thing)) {
    for (const auto& [key, tensor] : *dict) tensors.push_back(tensor);
  }
  return size_in_bytes(tensors);
}

class FakeGroup final : public StandIn {
 public:
  FakeGroup(GroupInfo info, Duration timeout, std::shared_ptr<FakeLog> log,
            std::shared_ptr<FakeGroup> shadow)
      : StandIn(std::move(info), timeout), log_(std::move(log)), shadow_(std::move(shadow)) {}

  std::shared_ptr<GroupImpl> shadow() override { return shadow_ ? shadow_ : shared_from_this(); }

 private:
  std::any perform(const Task& task) override {
    const Call& call = task.call;
    const std::string operation(call.operation);
    const bool receives = operation.starts_with("recv") ||
                          (call.root != rank && (operation.starts_with("broadcast") ||
                                                 operation.starts_with("scatter")));
    const std::optional<Value> arrived = receives ? log_->next_for(name) : std::nullopt;
    const std::optional<std::any> result =
        arrived ? std::optional(as_result(call, *arrived)) : mirror(task);
    if (!result)
      throw ArgumentError(
          context(operation) +
          ": only a peer knows what arrives; say so first, with FakeRank::will_receive");

    std::int64_t bytes =
        call.sent.empty() ? size_in_bytes(call.argument) : size_in_bytes(call.sent);
    if (receives)
      bytes = call.written.empty() ? size_in_bytes(*result) : size_in_bytes(call.written);
    // What a rank hands to itself in an exchange is no communication.
    if (operation != "exchange") log_->record({name, operation, bytes});
    return *result;
  }

  Value perform(const Request& request) override {
    std::int64_t bytes = 0;
    for (const Value& value : request.arguments.positional) bytes += size_in_bytes(std::any(value));
    for (const auto& [keyword, value] : request.arguments.keywords)
      bytes += size_in_bytes(std::any(value));
    log_->record({name, "call", bytes});
    return call_own(request);
  }

  std::shared_ptr<FakeLog> log_;
  std::shared_ptr<FakeGroup> shadow_;
};

class FakeSession final : public Session {
 public:
  FakeSession(Plan plan, GlobalRank rank, std::shared_ptr<FakeLog> log)
      : Session(std::move(plan), rank, at::kCPU), log_(std::move(log)) {}

  Group make_group(const std::string& name, const Ranks& members,
                   const GroupOptions& options) override {
    const Duration timeout = options.timeout.value();
    const auto shadow =
        std::make_shared<FakeGroup>(group_info(name + ".cpu", members), timeout, log_, nullptr);
    return Group(std::make_shared<FakeGroup>(group_info(name, members), timeout, log_, shadow));
  }
  void close(bool /*failure*/) override {}

 private:
  std::shared_ptr<FakeLog> log_;
};

Plan on_one_node_unless_placed(const Spec& spec, std::optional<int> world_size) {
  const Plan plan(spec, world_size);
  return plan.placement() ? plan
                          : Plan(spec, Placement::blocks(plan.world_size(), plan.world_size()));
}

}  // namespace
}  // namespace detail

std::ostream& operator<<(std::ostream& out, const RecordedCall& call) {
  return out << call.group << ' ' << call.operation << " of " << call.bytes << " bytes";
}

FakeRank::FakeRank(const Spec& spec, int rank, std::optional<int> world_size)
    : log_(std::make_shared<detail::FakeLog>()),
      groups_(std::make_shared<detail::FakeSession>(
          detail::on_one_node_unless_placed(spec, world_size), GlobalRank(rank), log_)) {}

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
