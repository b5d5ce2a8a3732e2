#include "rankmesh/comm/live/live_group.h"

#include <algorithm>
#include <utility>

#include <ATen/record_function.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/comm/control/lazy_communicator.h"
#include "rankmesh/comm/control/torch_store.h"
#include "rankmesh/comm/core/joined.h"
#include "rankmesh/comm/errors.h"
#include "rankmesh/comm/live/checks.h"
#include "rankmesh/comm/ops/arguments.h"

namespace rankmesh::detail {
namespace {

/// Makes `first` the opening step of the task's algorithm.
void prepend(Task& task, std::function<void(Wire&)> first) {
  task.algorithm = [first = std::move(first), rest = std::move(task.algorithm)](Wire& wire) {
    first(wire);
    return rest(wire);
  };
}

/// A range called "rankmesh:GROUP:OPERATION" in the PyTorch profiler, if that is running.
class ProfilerRange {
 public:
  ProfilerRange(const GroupInfo& group, std::string_view operation) {
    if (range_.isActive()) range_.before("rankmesh:" + group.name + ":" + std::string(operation));
  }

 private:
  at::RecordFunction range_{at::RecordScope::USER_SCOPE};
};

std::string_view operation_of(const Batch& batch) {
  const bool transfers =
      batch.tasks.size() != 1 && (batch.tasks.empty() || batch.tasks[0].call.route);
  return transfers ? "exchange" : batch.tasks[0].call.operation;
}

bool succeeds(Completion& completion) {
  try {
    completion.wait();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::shared_ptr<LiveGroup> LiveGroup::with_shadow(const GroupInfo& info,
                                                  const std::shared_ptr<Job>& job,
                                                  const GroupOptions& options) {
  GroupInfo shadow = info;
  shadow.name += ".cpu";
  shadow.device = at::kCPU;
  shadow.is_shadow = true;
  return std::make_shared<LiveGroup>(info, job, options,
                                     std::make_shared<LiveGroup>(shadow, job, options, nullptr));
}

LiveGroup::LiveGroup(const GroupInfo& info, const std::shared_ptr<Job>& job,
                     const GroupOptions& options, std::shared_ptr<LiveGroup> shadow)
    : GroupImpl(info),
      channels_(std::make_shared<Channels>(info, job, options)),
      watch_(std::make_shared<DeviceWatch>(channels_)),
      shadow_(std::move(shadow)),
      job_(job),
      options_(options) {}

std::shared_ptr<Completion> LiveGroup::start(Task task) {
  const ProfilerRange range(*this, task.call.operation);
  return start_one(std::move(task), Blocking::kNo);
}

std::any LiveGroup::run(Task task) {
  const ProfilerRange range(*this, task.call.operation);
  return start_one(std::move(task), Blocking::kYes)->wait();
}

std::shared_ptr<Completion> LiveGroup::start(Batch batch) {
  const ProfilerRange range(*this, operation_of(batch));
  return start_batch(std::move(batch), Blocking::kNo);
}

std::any LiveGroup::run(Batch batch) {
  const ProfilerRange range(*this, operation_of(batch));
  return start_batch(std::move(batch), Blocking::kYes)->wait();
}

std::shared_ptr<Completion> LiveGroup::start_batch(Batch batch, Blocking blocking) {
  // All are admitted before any starts, so a refusal leaves nothing half sent.
  for (const Task& task : batch.tasks) admit(task.call);
  channels_->admit(operation_of(batch));

  std::vector<std::shared_ptr<Completion>> parts;
  std::vector<Admitted> on_device;
  for (Task& task : batch.tasks) {
    const std::shared_ptr<Ticket> ticket = open(task.call);
    task.call.on_device ? on_device.push_back({std::move(task), ticket})
                        : parts.push_back(start_host({std::move(task), ticket}, Blocking::kNo));
  }
  if (!on_device.empty()) parts.push_back(start_device(std::move(on_device), blocking));
  return join(std::move(parts), std::move(batch.result));
}

void LiveGroup::serve(const std::string& function, Handler handler, const ServeOptions& options) {
  if (handler) channels_->admit("serve");
  channels_->job().switchboard->serve(*this, function, std::move(handler), options);
}

std::shared_ptr<Completion> LiveGroup::call(Request request) {
  const ProfilerRange range(*this, "call");
  const Call call{.operation = "call",
                  .route = Route{request.peer, Transfer::Direction::kSend, kRemoteCallTag},
                  .detail = request.name,
                  .timeout = request.timeout};
  admit(call);
  return channels_->job().switchboard->call(*this, request, open(call));
}

std::shared_ptr<GroupImpl> LiveGroup::shadow() {
  return shadow_ ? shadow_ : shared_from_this();
}

std::shared_ptr<Communicator> LiveGroup::connect(std::optional<int> peer) {
  channels_->admit("connect");
  if (size() == 1 || peer == rank) return nullptr;
  const std::shared_ptr<Ticket> ticket = open(
      {.operation = "connect",
       .route = peer ? std::optional(Route{*peer, Transfer::Direction::kSend}) : std::nullopt});
  try {
    const Ticket::Waiting waiting(*ticket);
    std::shared_ptr<Communicator> communicator = channels_->communicator(!device.is_cpu(), peer);
    communicator->connect(ticket->deadline());
    return communicator;
  } catch (const Error& error) {
    channels_->raise(channels_->fail(*ticket, error));
  }
}

bool LiveGroup::is_initialized() {
  return size() == 1 || channels_->connected(!device.is_cpu());
}

void LiveGroup::abort() {
  channels_->abort();
  channels_->job().switchboard->abort(name);
  for (const auto& group : splits()) group->abort();
}

std::vector<TraceEntry> LiveGroup::trace() {
  watch_->sweep();
  return channels_->job().recorder->trace(channels_->group());
}

void LiveGroup::reset_trace() {
  channels_->job().recorder->reset(channels_->group());
}

c10::intrusive_ptr<c10d::Store> LiveGroup::store() {
  if (!job_->store) return {};
  return torch_store(store_of(*this, job_->store->under("rankmesh")), timeout());
}

c10d::Backend* LiveGroup::device_backend(c10d::Backend& front) try {
  return device.is_cpu() || !job_->device ? nullptr
                                          : channels_->communicator(true)->in_front_of(front);
} catch (const AbortedError&) {
  return nullptr;  // Every call will say why.
}

std::shared_ptr<GroupImpl> LiveGroup::split(const std::shared_ptr<const void>& request,
                                            const std::vector<int>& members, Duration timeout) {
  channels_->admit("split_group");
  const ops::Arguments arguments(*this, "split_group", timeout);
  for (const int member : members) std::ignore = arguments.member("member", member);
  const std::scoped_lock lock(splitting_);
  if (std::exchange(last_split_request_, request) == request) return splits_.back();

  std::shared_ptr<LiveGroup>& made = splits_.emplace_back();
  const auto place = std::ranges::find(members, rank);
  if (place == members.end()) return nullptr;
  GroupInfo info = channels_->group();
  info.name = fmt::format("{}.split{}", name, splits_.size() - 1);
  info.ranks = ranks.select(Ranks(members));
  info.rank = static_cast<int>(place - members.begin());
  made = with_shadow(info, job_, {.timeout = timeout, .nccl = options_.nccl});
  made->is_split_ = true;
  made->checks = checks.load();
  made->timing = timing.load();
  return made;
}

void LiveGroup::release() {
  if (!is_split_) return;
  await_device();
  abort_unfinished_device_work();
  close(channels_->failed());
}

void LiveGroup::await_device() {
  watch_->drain();
  for (const auto& group : splits()) group->await_device();
}

void LiveGroup::abort_unfinished_device_work() {
  if (!watch_->idle()) channels_->abort();
  for (const auto& group : splits()) group->abort_unfinished_device_work();
}

void LiveGroup::close(bool hurry) {
  channels_->close(hurry);
  watch_->free_spent();
  if (shadow_) shadow_->close(hurry);
  for (const auto& group : splits()) group->close(hurry);
}

std::vector<std::shared_ptr<LiveGroup>> LiveGroup::splits() {
  const std::scoped_lock lock(splitting_);
  std::vector<std::shared_ptr<LiveGroup>> groups = splits_;
  std::erase(groups, nullptr);
  return groups;
}

void LiveGroup::admit(const Call& call) {
  channels_->admit(call.operation);
  if (checks.load().nan) refuse_nan(*this, call);
  if (const auto& hook = channels_->job().before_call) hook(*this, call);
}

std::shared_ptr<Ticket> LiveGroup::open(const Call& call) {
  return channels_->open(call, Deadline(call.timeout.value_or(timeout())), timing);
}

std::shared_ptr<Completion> LiveGroup::start_one(Task task, Blocking blocking) {
  admit(task.call);
  const std::shared_ptr<Ticket> ticket = open(task.call);
  if (!task.call.on_device) return start_host({std::move(task), ticket}, blocking);
  std::vector<Admitted> calls;
  calls.push_back({std::move(task), ticket});
  return start_device(std::move(calls), blocking);
}

std::shared_ptr<Completion> LiveGroup::start_host(Admitted call, Blocking blocking) {
  Task& task = call.task;
  const bool checking = checks.load().mismatch;
  if (checking) prepend(task, [mine = task.call](Wire& wire) { agree(wire, mine); });
  return start_on_host(channels_, std::move(task), call.ticket, checking, blocking);
}

std::shared_ptr<Completion> LiveGroup::start_device(std::vector<Admitted> calls,
                                                    Blocking blocking) {
  if (!checks.load().mismatch) return start_on_device(channels_, watch_, calls, false, blocking);

  // The comparisons of a batch run side by side, as its transfers will, and those that pass go
  // ahead.
  std::vector<std::shared_ptr<Completion>> parts;
  for (const auto& [task, ticket] : calls) {
    const auto nothing_more = [](Wire& /*wire*/) { return std::any(); };
    parts.push_back(start_host({{task.call, nothing_more}, ticket}, Blocking::kNo));
  }
  std::vector<Admitted> agreed;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    if (succeeds(*parts[i])) agreed.push_back(std::move(calls[i]));
  }
  if (!agreed.empty()) parts.push_back(start_on_device(channels_, watch_, agreed, true, blocking));
  return agreed.size() == calls.size() ? parts.back() : join(std::move(parts), {});
}

}  // namespace rankmesh::detail
