#include "rankmesh/comm/live/host_call.h"

#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>

#include "rankmesh/comm/errors.h"

namespace rankmesh::detail {
namespace {

class HostCall final : public Completion, private Wire {
 public:
  HostCall(std::shared_ptr<Channels> channels, Task task, std::shared_ptr<Ticket> ticket,
           bool checking)
      : channels_(std::move(channels)),
        task_(std::move(task)),
        ticket_(std::move(ticket)),
        deadline_(ticket_->deadline()),
        checking_(checking) {}

  void execute() {
    started_ = true;
    const std::exception_ptr error =
        channels_->failed() ? channels_->failure(ticket_->operation()) : attempt();
    if (error || !task_.call.on_device) ticket_->close(error != nullptr);
    task_ = {};
    std::vector<std::function<void()>> callbacks;
    {
      const std::scoped_lock lock(mutex_);
      if (!error_) error_ = error;
      done_ = true;
      callbacks.swap(callbacks_);
    }
    finished_.notify_all();
    for (const auto& callback : callbacks) callback();
  }

  const std::any& wait() override {
    const Ticket::Waiting waiting(*ticket_);
    std::unique_lock lock(mutex_);
    const auto done = [&] { return done_; };
    // Once it runs, a call keeps its own deadline. In the queue, it is kept here.
    if (!finished_.wait_until(lock, deadline_.at(), done) && !started_) {
      lock.unlock();
      const std::exception_ptr error = channels_->fail(
          *ticket_, TimeoutError("timed out after " + format_duration(deadline_.timeout()) +
                                 ", behind an earlier call that has not finished"));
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

  void when_waitable(std::function<void()> callback) override {
    ticket_->mark_awaited();
    {
      const std::scoped_lock lock(mutex_);
      if (!done_) return callbacks_.push_back(std::move(callback));
    }
    callback();
  }

 private:
  std::exception_ptr attempt() {
    try {
      // Collectives are outside autograd, and may write to parameters and inference tensors.
      const at::AutoDispatchBelowADInplaceOrView outside_autograd;
      result_ = task_.algorithm(*this);
      return nullptr;
    } catch (const MismatchError&) {
      return std::current_exception();
    } catch (const std::exception& error) {
      return channels_->fail(*ticket_, error);
    }
  }

  const GroupInfo& group() const override { return channels_->group(); }
  bool checking() const override { return checking_; }
  void then(std::function<void()> step) override { step(); }

  void run(Primitive primitive) override {
    if (group().size() == 1) return run_alone(primitive);
    channels_->communicator_for(primitive)->start({&primitive, 1}, deadline_)->wait(deadline_);
  }

  std::shared_ptr<Channels> channels_;
  Task task_;
  std::shared_ptr<Ticket> ticket_;
  Deadline deadline_;
  bool checking_;
  std::atomic<bool> started_ = false;
  std::any result_;

  std::mutex mutex_;
  std::condition_variable finished_;
  bool done_ = false;
  std::exception_ptr error_;
  std::vector<std::function<void()>> callbacks_;
};

}  // namespace

std::shared_ptr<Completion> start_on_host(const std::shared_ptr<Channels>& channels, Task task,
                                          const std::shared_ptr<Ticket>& ticket, bool checking,
                                          Blocking blocking) {
  const std::optional<Route> route = task.call.route;
  const auto call = std::make_shared<HostCall>(channels, std::move(task), ticket, checking);
  if (channels->group().size() == 1) {
    call->execute();
    return call;
  }
  const auto job = [call, device = channels->group().device] {
    c10::OptionalDeviceGuard on_device;
    if (!device.is_cpu()) on_device.reset_device(device);
    call->execute();
  };
  Lane& lane = channels->lane(route);
  if (blocking == Blocking::kYes) {
    const Ticket::Waiting waiting(*ticket);
    lane.run_or_post(job);
  } else {
    lane.post(job);
  }
  return call;
}

void run_alone(const Primitive& primitive) {
  const at::Tensor& from =
      primitive.kind == Primitive::Kind::kScatter ? primitive.pieces[0] : primitive.input;
  const at::Tensor& to =
      primitive.kind == Primitive::Kind::kGather ? primitive.pieces[0] : primitive.output;
  if (to.defined() && to.const_data_ptr() != from.const_data_ptr()) to.copy_(from);
  if (primitive.factor.defined()) to.mul_(primitive.factor);
}

}  // namespace rankmesh::detail
