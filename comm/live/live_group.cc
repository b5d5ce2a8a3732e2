#include "rankmesh/comm/live/live_group.h"

#include <utility>

#include "rankmesh/comm/core/joined.h"
#include "rankmesh/comm/errors.h"
#include "rankmesh/comm/live/checks.h"
#include "rankmesh/comm/live/device_call.h"

namespace rankmesh::detail {
namespace {

/// Makes `first` the opening step of the task's algorithm.
void prepend(Task& task, std::function<void(Wire&)> first) {
  task.algorithm = [first = std::move(first), rest = std::move(task.algorithm)](Wire& wire) {
    first(wire);
    return rest(wire);
  };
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
  return std::make_shared<LiveGroup>(info, job, options,
                                     std::make_shared<LiveGroup>(shadow, job, options, nullptr));
}

LiveGroup::LiveGroup(const GroupInfo& info, const std::shared_ptr<Job>& job,
                     const GroupOptions& options, std::shared_ptr<LiveGroup> shadow)
    : GroupImpl(info),
      channels_(std::make_shared<Channels>(info, job, options)),
      watch_(std::make_shared<DeviceWatch>(channels_)),
      shadow_(std::move(shadow)) {}

std::shared_ptr<Completion> LiveGroup::start(Task task) {
  return start_one(std::move(task), Blocking::kNo);
}

std::any LiveGroup::run(Task task) {
  return start_one(std::move(task), Blocking::kYes)->wait();
}

std::shared_ptr<Completion> LiveGroup::start(Batch batch) {
  // All are admitted before any starts, so a refusal leaves nothing half sent.
  std::optional<Deadline> deadline;
  for (const Task& task : batch.tasks) deadline = admit(task.call);
  if (!deadline) deadline = admit({.operation = "exchange"});

  std::vector<std::shared_ptr<Completion>> parts;
  std::vector<Task> on_device;
  for (Task& task : batch.tasks) {
    task.call.on_device ? on_device.push_back(std::move(task))
                        : parts.push_back(start_host(std::move(task), *deadline, Blocking::kNo));
  }
  if (!on_device.empty()) parts.push_back(start_device(std::move(on_device), *deadline));
  return join(std::move(parts), std::move(batch.result));
}

std::shared_ptr<GroupImpl> LiveGroup::shadow() {
  return shadow_ ? shadow_ : shared_from_this();
}

std::shared_ptr<Communicator> LiveGroup::connect(std::optional<int> peer) {
  const Deadline deadline = admit({.operation = "connect"});
  if (size() == 1 || peer == rank) return nullptr;
  try {
    std::shared_ptr<Communicator> communicator = channels_->communicator(!device.is_cpu(), peer);
    communicator->connect(deadline);
    return communicator;
  } catch (const Error& error) {
    channels_->raise(channels_->fail("connect", error));
  }
}

bool LiveGroup::is_initialized() {
  return size() == 1 || channels_->connected(!device.is_cpu());
}

void LiveGroup::close(bool hurry) {
  channels_->close(hurry);
  if (shadow_) shadow_->close(hurry);
}

Deadline LiveGroup::admit(const Call& call) {
  channels_->admit(call.operation);
  if (channels_->job().checks_nan) refuse_nan(*this, call);
  return Deadline(call.timeout.value_or(timeout()));
}

std::shared_ptr<Completion> LiveGroup::start_one(Task task, Blocking blocking) {
  const Deadline deadline = admit(task.call);
  if (!task.call.on_device) return start_host(std::move(task), deadline, blocking);
  std::vector<Task> tasks;
  tasks.push_back(std::move(task));
  return start_device(std::move(tasks), deadline);
}

std::shared_ptr<Completion> LiveGroup::start_host(Task task, const Deadline& deadline,
                                                  Blocking blocking) {
  if (task.call.drains_device) {
    prepend(task, [watch = watch_, deadline, stream = stream_fence(device),
                   launched = watch_->fence()](Wire& /*wire*/) {
      watch->block_until([&] { return stream() && launched(); }, deadline);
    });
  }
  const bool checking = channels_->job().checks_mismatch;
  if (checking) prepend(task, [call = task.call](Wire& wire) { agree(wire, call); });
  return start_on_host(channels_, std::move(task), deadline, checking, blocking);
}

std::shared_ptr<Completion> LiveGroup::start_device(std::vector<Task> tasks,
                                                    const Deadline& deadline) {
  if (!channels_->job().checks_mismatch)
    return start_on_device(channels_, watch_, tasks, deadline, false);

  // The comparisons of a batch run side by side, as its transfers will, and those that pass go
  // ahead.
  std::vector<std::shared_ptr<Completion>> comparisons;
  comparisons.reserve(tasks.size() + 1);
  for (const Task& task : tasks) {
    comparisons.push_back(start_host({task.call, [](Wire& /*wire*/) { return std::any(); }},
                                     deadline, Blocking::kNo));
  }
  std::vector<Task> agreed;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    if (succeeds(*comparisons[i])) agreed.push_back(std::move(tasks[i]));
  }
  std::shared_ptr<Completion> launched = start_on_device(channels_, watch_, agreed, deadline, true);
  if (agreed.size() == tasks.size()) return launched;
  comparisons.push_back(std::move(launched));
  return join(std::move(comparisons), {});
}

}  // namespace rankmesh::detail
