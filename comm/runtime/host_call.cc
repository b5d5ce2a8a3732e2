#include "rankmesh/comm/runtime/host_call.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/record_function.h>
#include <c10/core/DeviceGuard.h>

#include "rankmesh/comm/errors.h"
#include "rankmesh/control/failure.h"

namespace rankmesh::detail {
namespace {

class HostCall final : public Completion {
 public:
  HostCall(std::shared_ptr<Channels> channels, Task task, bool checking)
      : channels_(std::move(channels)),
        task_(std::move(task)),
        record_(task_.record),
        deadline_(record_->deadline),
        checking_(checking) {}

  void execute() {
    started_ = true;
    const std::exception_ptr error =
        channels_->failed() ? channels_->failure(record_->operation()) : attempt();
    if (error || !task_.call.on_device) record_->close(error != nullptr);
    task_ = {};
    std::vector<std::function<void()>> callbacks;
    {
      const std::scoped_lock lock(mutex_);
      if (!error_) error_ = error;
      done_ = true;
      callbacks.swap(callbacks_);
    }
    finished_.notify_all();
    if (!callbacks.empty()) channels_->job().callbacks.run(std::move(callbacks));
  }

  const Result& wait() override {
    const auto waiting = record_->waiting();
    std::unique_lock lock(mutex_);
    if (!done_) Callbacks::note_call();
    const auto done = [&] { return done_; };
    // Once it runs, a call keeps its own deadline. In the queue, it is kept here.
    if (!finished_.wait_until(lock, deadline_.at(), done) && !started_) {
      lock.unlock();
      const std::exception_ptr error = channels_->fail(
          *record_, timeout_error(deadline_, ", behind an earlier call that has not finished"));
      lock.lock();
      error_ = error;
    }
    finished_.wait(lock, done);
    const std::exception_ptr error = error_;
    lock.unlock();
    if (error) channels_->raise(error);
    return result_;
  }

  bool ready() override {
    const std::scoped_lock lock(mutex_);
    return done_;
  }

  void when_waitable(const std::function<void()>& callback) override {
    record_->awaited = true;
    {
      const std::scoped_lock lock(mutex_);
      if (!done_) return callbacks_.push_back(callback);
    }
    callback();
  }

 private:
  std::exception_ptr attempt() {
    try {
      // Collectives are outside autograd, and may write to parameters and inference tensors.
      const at::AutoDispatchBelowADInplaceOrView outside_autograd;
      // A backend's own ranges would show the steps of the call as if they were calls.
      // Switching them off costs a fifth of a small call, so only while somebody listens.
      std::optional<at::DisableRecordFunctionGuard> outside_profiles;
      if (at::hasCallbacks()) outside_profiles.emplace();
      const GroupInfo& group = channels_->group();
      c10::OptionalDeviceGuard on_device;
      if (!group.device.is_cpu()) on_device.reset_device(group.device);
      const auto run_on_cpu = std::bind_front(&HostCall::run, this);
      Wire wire(group, checking_, run_on_cpu);
      wire.start_transfers = [this](auto transfers) { return start(std::move(transfers)); };
      result_ = task_.algorithm(wire);
      return nullptr;
    } catch (const MismatchError&) {
      return std::current_exception();
    } catch (const std::exception& error) {
      return channels_->fail(*record_, error);
    }
  }

  void run(Primitive& primitive) {
    std::optional<int> link;
    if (primitive.is_transfer())
      link = std::exchange(primitive.peer, channels_->group().rank_in_link(primitive.peer));
    channels_->communicator(false, link)->start({&primitive, 1}, deadline_)->wait(deadline_);
  }

  std::function<void()> start(std::vector<Primitive> transfers) {
    // Even with none, since the others cannot connect without this member.
    const std::shared_ptr<Communicator> communicator = channels_->communicator(false);
    communicator->connect(deadline_);
    // A backend that dials on demand may block on the peer, so all take the pairs in one order.
    std::ranges::stable_sort(transfers, {}, &Primitive::peer);
    std::vector<std::shared_ptr<Work>> works;
    for (Primitive& transfer : transfers) {
      transfer.tag = kCollectiveTag;
      works.push_back(communicator->start({&transfer, 1}, deadline_));
    }
    return [this, works = std::move(works)] {
      for (const auto& work : works) work->wait(deadline_);
    };
  }

  std::shared_ptr<Channels> channels_;
  Task task_;
  std::shared_ptr<Record> record_;
  Deadline deadline_;
  bool checking_;
  std::atomic<bool> started_ = false;
  Result result_;

  std::mutex mutex_;
  std::condition_variable finished_;
  bool done_ = false;
  std::exception_ptr error_;
  std::vector<std::function<void()>> callbacks_;
};

}  // namespace

std::shared_ptr<Completion> start_on_host(const std::shared_ptr<Channels>& channels, Task task,
                                          bool checking, Blocking blocking) {
  const std::shared_ptr<Record> record = task.record;
  const auto call = std::make_shared<HostCall>(channels, std::move(task), checking);
  const auto job = [call] { call->execute(); };
  if (channels->group().size() == 1) {
    job();
  } else if (blocking == Blocking::kYes) {
    const auto waiting = record->waiting();
    channels->queue(record->route)->run_or_post(job);
  } else {
    channels->queue(record->route)->post(job);
    Callbacks::note_call();
  }
  return call;
}

}  // namespace rankmesh::detail
