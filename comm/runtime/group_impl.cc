#include "rankmesh/comm/runtime/group_impl.h"

#include <algorithm>
#include <utility>

#include <ATen/record_function.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/comm/core/joined.h"
#include "rankmesh/comm/ops/arguments.h"
#include "rankmesh/comm/runtime/device_agreement.h"
#include "rankmesh/comm/runtime/host_steps.h"
#include "rankmesh/comm/types/errors.h"
#include "rankmesh/topology/base/environment.h"

namespace rankmesh::detail {
namespace {

/// How long closing waits for the sender of a receive that nobody waits for.
constexpr Duration kTimeForSendersToBegin = std::chrono::seconds(2);
/// How long closing waits for members that have yet to make a call which this rank's GPU has
/// finished.
constexpr Duration kTimeForMembersToCall = std::chrono::seconds(5);

/// Opens a range called "rankmesh:GROUP:OPERATION" in the PyTorch profiler, if that is running. The
/// range lasts as long as the result.
std::unique_ptr<at::RecordFunction> profiler_range(const GroupInfo& group, Operation operation) {
  auto callbacks = at::getStepCallbacksUnlessEmpty(at::RecordScope::USER_SCOPE);
  if (!callbacks) return nullptr;
  auto range = std::make_unique<at::RecordFunction>(std::move(*callbacks));
  range->before(fmt::format("{}:{}", group.torch_name(), name_of(operation)));
  return range;
}

/// Calls on the device are compared before a barrier. If two members have disagreed on one, the
/// later of them then does not enter the barrier, so no member gets past it.
bool is_barrier(const Task& task) {
  return task.call.operation == Operation::kBarrier;
}

Operation operation_of(const Batch& batch) {
  const bool transfers =
      batch.tasks.size() != 1 && (batch.tasks.empty() || batch.tasks[0].call.route);
  return transfers ? Operation::kExchange : batch.tasks[0].call.operation;
}

bool is_switched_on(const char* variable) {
  return process_environment(variable) == "1";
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

std::shared_ptr<GroupImpl> Job::make_group(const GroupInfo& info, const GroupOptions& options,
                                           std::shared_ptr<GroupImpl> shadow) {
  return std::make_shared<GroupImpl>(info, shared_from_this(), options, std::move(shadow));
}

std::shared_ptr<GroupImpl> GroupImpl::with_shadow(const GroupInfo& info,
                                                  const std::shared_ptr<Job>& job,
                                                  const GroupOptions& options) {
  GroupInfo shadow = info;
  shadow.name += ".cpu";
  shadow.device = at::kCPU;
  shadow.is_shadow = true;
  return job->make_group(info, options, job->make_group(shadow, options, nullptr));
}

GroupImpl::GroupImpl(const GroupInfo& info, std::shared_ptr<Job> job, const GroupOptions& options,
                     std::shared_ptr<GroupImpl> shadow)
    : GroupInfo(info),
      checks_device_for_nan(is_switched_on("TORCH_NCCL_NAN_CHECK") ||
                            is_switched_on("TORCH_DIST_NAN_CHECK")),
      times_device(is_switched_on("TORCH_NCCL_ENABLE_TIMING")),
      info_(std::make_shared<const GroupInfo>(info)),
      job_(std::move(job)),
      nccl_(options.nccl),
      shadow_(std::move(shadow)),
      channels_(make_channels(options.timeout.value())) {}

std::shared_ptr<Completion> GroupImpl::start(Task&& task) {
  const auto range = profiler_range(*this, task.call.operation);
  return start(std::move(task), Blocking::kNo);
}

std::shared_ptr<Completion> GroupImpl::start(Batch&& batch) {
  const auto range = profiler_range(*this, operation_of(batch));
  return start(std::move(batch), Blocking::kNo);
}

Result GroupImpl::run(Task&& task) {
  const auto range = profiler_range(*this, task.call.operation);
  return start(std::move(task), Blocking::kYes)->wait();
}

Result GroupImpl::run(Batch&& batch) {
  const auto range = profiler_range(*this, operation_of(batch));
  return start(std::move(batch), Blocking::kYes)->wait();
}

std::shared_ptr<Completion> GroupImpl::call(int peer, const std::string& function,
                                            const CallArguments& arguments,
                                            const CallOptions& options) {
  const auto range = profiler_range(*this, Operation::kCall);
  const Call call{.operation = Operation::kCall,
                  .route = Route{peer, Transfer::Direction::kSend, kRemoteCallTag},
                  .detail = function,
                  .timeout = options.timeout};
  job_->before_call(*this, call);
  const auto current = channels();
  const auto admission = current->admit(call.operation);
  check(call);
  return execute_remote(*current, call, arguments);
}

std::shared_ptr<Completion> GroupImpl::execute_remote(const Channels& current, const Call& call,
                                                      const CallArguments& arguments) {
  return job_->rpc->call(open(current, call), arguments);
}

std::shared_ptr<Communicator> GroupImpl::connect(std::optional<int> peer) {
  job_->before_step("connect");
  const bool has_work = has_peers() && peer != rank;
  if (has_work && !device.is_cpu())
    return run_on_device(Operation::kConnect, peer, &Communicator::connect);
  const auto current = channels();
  const auto admission = current->admit(Operation::kConnect, !device.is_cpu());
  if (!has_work) return nullptr;
  return run_upkeep(current, Operation::kConnect, peer, [&](const std::shared_ptr<Record>& record) {
    const std::shared_ptr<HostCommunicator> communicator = current->host_communicator(peer);
    if (!communicator->notices_deaths()) watch_for_deaths(current, record);
    communicator->connect(record->deadline);
    return communicator;
  });
}

std::shared_ptr<Communicator> GroupImpl::run_on_device(
    Operation operation, std::optional<int> peer,
    void (DeviceCommunicator::*step)(const Deadline&)) {
  const auto current = channels();
  // A suspended group refuses to connect, but must take the steps of suspending and resuming.
  const auto admission = current->admit(operation, operation == Operation::kConnect);
  return run_upkeep(current, operation, peer, [&](const std::shared_ptr<Record>& record) {
    const std::shared_ptr<DeviceCommunicator> communicator = current->device_communicator(peer);
    const auto watched = current->work().launching(record);
    std::invoke(step, communicator, record->deadline);
    return communicator;
  });
}

std::shared_ptr<Communicator> GroupImpl::run_upkeep(const std::shared_ptr<Channels>& current,
                                                    Operation operation, std::optional<int> peer,
                                                    UpkeepStep step) {
  Call call{.operation = operation, .on_device = !device.is_cpu()};
  if (peer) call.route = {*peer, Transfer::Direction::kSend};
  const std::shared_ptr<Record> record = open(*current, call);
  try {
    const auto waiting = record->waiting();
    std::shared_ptr<Communicator> communicator = step(record);
    record->close(/*failed=*/false);
    return communicator;
  } catch (const std::exception& error) {
    current->raise(current->fail(*record, error));
  }
}

void GroupImpl::set_timeout(Duration timeout) {
  std::ignore = ops::Arguments(*this, Operation::kSetTimeout, timeout);
  channels()->set_timeout(timeout);
}

void GroupImpl::abort() {
  if (is_inherited()) return;
  channels()->abort();
  job_->rpc->abort(name);
  for (const auto& group : splits()) group->abort();
}

// A group's kernels can queue behind those of other groups, so all groups take each step before any
// takes the next.
void GroupImpl::close(std::span<const std::shared_ptr<GroupImpl>> groups,
                      const std::function<bool()>& cut_short) {
  const auto on_all = [&](const std::function<void(Channels&)>& step) {
    for (const auto& group : groups)
      group->for_each_in_family([&](GroupImpl& each) { step(*each.channels()); });
  };
  on_all([&](Channels& channels) { channels.refuse_calls(cut_short()); });
  const Deadline for_senders(kTimeForSendersToBegin);
  on_all([&](Channels& channels) { channels.finish_host_calls(cut_short(), for_senders); });
  on_all([&](Channels& channels) {
    if (!cut_short()) channels.finish_device_work(for_senders);
  });
  const Deadline for_members(kTimeForMembersToCall);
  on_all([&](Channels& channels) {
    if (!cut_short() && !channels.work().is_released())
      finish_comparing_device_calls(channels, for_members);
  });
  on_all([](Channels& channels) {
    if (!channels.generation().watch->has_failed() && !channels.work().is_released() &&
        !channels.work().idle())
      channels.abort();
  });
  on_all([&](Channels& channels) { channels.begin_closing(cut_short()); });
  on_all([&](Channels& channels) {
    channels.close(cut_short());
    channels.work().free_spent();
  });
}

void GroupImpl::reopen() {
  if (released_) return;
  auto fresh = make_channels(channels()->timeout());
  {
    const std::scoped_lock lock(mutex_);
    channels_.swap(fresh);
    times_split_ = 0;
  }
  if (shadow_) shadow_->reopen();
  for (const auto& group : splits()) group->reopen();
  renew_device_backend();
}

void GroupImpl::renew_device_backend() {
  const std::scoped_lock lock(torch_mutex);
  if (on_new_device_backend) on_new_device_backend();
}

void GroupImpl::release() {
  if (is_inherited() || released_.exchange(true)) return;
  close(std::array{shared_from_this()}, [&] { return channels()->failed(); });
  for_each_in_family([&](GroupImpl& each) {
    each.released_ = true;
    job_->rpc->server().unserve_all(each.name);
    job_->recorder->forget(each.name);
  });
}

c10::intrusive_ptr<c10d::Store> GroupImpl::store() {
  if (!job_->store) return {};
  return job_->store->under("rankmesh").under(unique_name(*this)).as_torch(channels()->timeout());
}

c10d::Backend* GroupImpl::device_backend(c10d::Backend& front, c10d::Backend* last) try {
  return device.is_cpu() || !channels()->generation().device
             ? nullptr
             : channels()->device_communicator()->in_front_of(front, last);
} catch (const AbortedError&) {
  return nullptr;  // Every call will say why.
}

std::shared_ptr<GroupImpl> GroupImpl::split(const std::shared_ptr<const void>& request,
                                            const std::vector<int>& members, Duration timeout) {
  const auto current = channels();
  const auto admission = current->admit(Operation::kSplitGroup);
  const ops::Arguments arguments(*this, Operation::kSplitGroup, timeout);
  for (const int member : members) std::ignore = arguments.member("member", member);
  const std::scoped_lock lock(mutex_);
  if (std::exchange(last_split_request_, request) == request) return splits_.back();

  std::ranges::replace_if(
      splits_, [](const auto& each) { return each && each->released_; }, nullptr);
  std::shared_ptr<GroupImpl>& made = splits_.emplace_back();
  const int number = times_split_++;
  const auto place = std::ranges::find(members, rank);
  if (place == members.end()) return nullptr;
  GroupInfo info = *info_;
  info.name = fmt::format("{}.split{}", name, number);
  // A spare has not seen the splits of earlier generations, so the numbers start again in each.
  if (const int now = current->generation().number; now > 0) info.name += fmt::format("g{}", now);
  info.ranks = ranks.select(Ranks(members));
  info.rank = static_cast<int>(place - members.begin());
  made = with_shadow(info, job_, {.timeout = timeout, .nccl = nccl_});
  made->is_temporary = true;
  made->channels()->set_suspended(current->is_suspended());
  made->checks = checks.load();
  made->timing = timing.load();
  return made;
}

std::shared_ptr<Channels> GroupImpl::channels() {
  job_->require_own_process(name);
  const std::scoped_lock lock(mutex_);
  return channels_;
}

std::shared_ptr<Channels> GroupImpl::make_channels(Duration timeout) const {
  auto made = std::make_shared<Channels>(info_, job_, timeout, nccl_, observers);
  made->generation().watch->add(made);
  return made;
}

void GroupImpl::check(const Call& call) {
  if (call.route && !call.on_device && call.route->tag > job_->largest_cpu_tag) {
    throw ArgumentError(
        fmt::format("{}: tag {} is past {}, the largest that MPI_TAG_UB allows here",
                    context(call.operation), call.route->tag, job_->largest_cpu_tag));
  }
  if (checks.load().nan || (call.on_device && checks_device_for_nan)) ops::refuse_nan(*this, call);
  if (job_->hooks.once_admitted) job_->hooks.once_admitted();
}

std::shared_ptr<Record> GroupImpl::open(const Channels& channels, const Call& call) {
  std::shared_ptr<Record> record = timeout_extensions.apply([&](Duration extension) {
    const Deadline deadline(call.timeout.value_or(channels.timeout()) + extension);
    const bool timed =
        timing ||
        (call.on_device && (times_device || job_->recorder->times_devices_at(deadline.start())));
    return std::make_shared<Record>(info_, call, deadline, timed);
  });
  if (compares_calls) record->digest = Digest::of(call, *this);
  job_->recorder->add(record);
  if (call.on_device && !call.route && !is_upkeep(call.operation)) ++device_collectives;
  return record;
}

std::shared_ptr<Completion> GroupImpl::start(Task&& task, Blocking blocking) {
  job_->before_call(*this, task.call);
  const auto current = channels();
  if (is_barrier(task)) compare_device_calls(*current);
  const auto admission = current->admit(task.call.operation, task.call.on_device);
  check(task.call);
  return execute(current, std::move(task), blocking);
}

std::shared_ptr<Completion> GroupImpl::execute(const std::shared_ptr<Channels>& current,
                                               Task&& task, Blocking blocking) {
  task.record = open(*current, task.call);
  if (task.call.on_device) return start_device(current, {&task, 1}, blocking);
  return start_on_host(current, std::move(task), checks.load().mismatch, blocking);
}

std::shared_ptr<Completion> GroupImpl::start(Batch&& batch, Blocking blocking) {
  for (const Task& task : batch.tasks) job_->before_call(*this, task.call);
  const auto current = channels();
  if (std::ranges::any_of(batch.tasks, is_barrier)) compare_device_calls(*current);
  const auto admission = current->admit(
      operation_of(batch), std::ranges::any_of(batch.tasks, &Call::on_device, &Task::call));
  // All are checked before any starts, so a refusal leaves nothing half sent.
  for (const Task& task : batch.tasks) check(task.call);
  return execute(current, std::move(batch), blocking);
}

std::shared_ptr<Completion> GroupImpl::execute(const std::shared_ptr<Channels>& current,
                                               Batch&& batch, Blocking blocking) {
  const bool all_on_device = std::ranges::all_of(batch.tasks, &Call::on_device, &Task::call);
  if (all_on_device && !batch.tasks.empty()) {
    for (Task& task : batch.tasks) task.record = open(*current, task.call);
    std::shared_ptr<Completion> launched = start_device(current, batch.tasks, blocking);
    if (std::holds_alternative<std::monostate>(batch.result)) return launched;
    return join({std::move(launched)}, std::move(batch.result));
  }

  std::vector<std::shared_ptr<Completion>> parts;
  std::vector<Task> on_device;
  for (Task& task : batch.tasks) {
    task.record = open(*current, task.call);
    if (task.call.on_device) {
      on_device.push_back(std::move(task));
    } else {
      parts.push_back(
          start_on_host(current, std::move(task), checks.load().mismatch, Blocking::kNo));
    }
  }
  if (!on_device.empty()) parts.push_back(start_device(current, on_device, blocking));
  return join(std::move(parts), std::move(batch.result));
}

std::shared_ptr<Completion> GroupImpl::start_device(const std::shared_ptr<Channels>& channels,
                                                    std::span<Task> tasks, Blocking blocking) {
  if (!checks.load().mismatch) return start_on_device(channels, tasks, blocking);

  // The comparisons of a batch run side by side, as its transfers will, and those that pass go
  // ahead.
  std::vector<std::shared_ptr<Completion>> parts;
  for (const Task& task : tasks) {
    const auto nothing_more = [](PrimitiveRunner& /*runner*/) { return Result(); };
    parts.push_back(start_on_host(channels, {task.call, nothing_more, task.record},
                                  /*checking=*/true, Blocking::kNo));
  }
  std::vector<Task> agreed;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    if (succeeds(*parts[i])) agreed.push_back(std::move(tasks[i]));
  }
  if (!agreed.empty()) parts.push_back(start_on_device(channels, agreed, blocking));
  return agreed.size() == tasks.size() ? parts.back() : join(std::move(parts), {});
}

std::vector<std::shared_ptr<GroupImpl>> GroupImpl::splits() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<GroupImpl>> groups = splits_;
  std::erase(groups, nullptr);
  return groups;
}

void GroupImpl::for_each_in_family(const std::function<void(GroupImpl&)>& step) {
  step(*this);
  if (shadow_) step(*shadow_);
  for (const auto& group : splits()) group->for_each_in_family(step);
}

}  // namespace rankmesh::detail
