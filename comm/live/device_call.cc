#include "rankmesh/comm/live/device_call.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include "rankmesh/comm/errors.h"

namespace rankmesh::detail {
namespace {

c10::Stream current_stream(at::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

class DeviceCall final : public Completion, private Wire {
 public:
  DeviceCall(std::shared_ptr<Channels> channels, std::shared_ptr<DeviceWatch> watch,
             const Deadline& deadline, bool checking)
      : channels_(std::move(channels)),
        watch_(std::move(watch)),
        deadline_(deadline),
        checking_(checking),
        issuing_(current_stream(channels_->group().device)) {}

  void launch(const std::vector<Admitted>& calls, Blocking blocking) {
    const c10::DeviceGuard on_device(group().device);
    // After a mismatch the data still moves, so that the other members finish.
    for (const auto& [task, ticket] : calls) {
      ticket_ = ticket;
      call_ = &task.call;
      latest_ = nullptr;
      blocks_host_ |= task.call.blocks_host;
      if (!broken_) guarded([&] { result_ = task.algorithm(*this); });
    }
    in_stream_ = blocking == Blocking::kYes && launches_->size() <= 1;
    // Links are taken in ascending order on both ends, so connecting them cannot deadlock.
    for (auto& entry : *launches_) {
      if (!broken_) guarded([&] { start(entry.first, entry.second); });
    }
    if (launches_->empty() && (blocks_host_ || !in_stream_))
      local_work_.emplace(issuing_.device_type()).record(issuing_);
    if (in_stream_) launches_->clear();
    for (const Admitted& call : calls) watch_->close_when_done(call.ticket, error_ != nullptr);
    // The watch may have released the kernels for this caller's sake, so it cannot be told later.
    if (channels_->failed()) wait();
  }

  const std::any& wait() override {
    if (blocks_host_) synchronize();
    const std::scoped_lock lock(mutex_);
    if (!error_ && channels_->failed()) error_ = channels_->failure(ticket_->operation());
    if (!broken_ && !in_stream_) guarded([&] { order(current_stream(group().device)); });
    if (error_) channels_->raise(error_);
    return result_;
  }

  void synchronize() override { block_until_finished(deadline_); }

  void synchronize_within(Duration limit) override {
    block_until_finished(limit < deadline_.remaining() ? Deadline(limit) : deadline_);
  }

  bool ready() override { return broken_ || channels_->failed() || finished(); }

  void when_waitable(std::function<void()> callback) override {
    const c10::StreamGuard behind_the_work(works_.empty() ? issuing_ : works_.back()->stream());
    callback();
  }

  void when_over(std::function<void(const std::exception_ptr&)> callback) override {
    channels_->job().watchdog->watch([this, self = shared_from_this(), callback] {
      if (!ready()) return true;
      callback(outcome());
      return false;
    });
  }

 private:
  /// What the call asks of one communicator, and the steps that use what arrives.
  struct Launch {
    std::vector<Primitive> primitives;
    std::vector<std::function<void()>> steps;
    Tickets tickets;
  };
  /// By the peer of the link; the group's own communicator has none.
  using Launches = std::map<std::optional<int>, Launch>;

  template <typename Step>
  void guarded(const Step& step) {
    try {
      const at::AutoDispatchBelowADInplaceOrView outside_autograd;
      step();
    } catch (const MismatchError&) {
      error_ = std::current_exception();
    } catch (const std::exception& error) {
      if (!broken_.exchange(true)) error_ = channels_->fail(*ticket_, error);
    }
  }

  void start(std::optional<int> link, Launch& launch) {
    ticket_ = launch.tickets.front();
    const std::shared_ptr<Communicator> communicator = channels_->communicator(true, link);
    communicator->connect(deadline_);
    if (ticket_->timed()) communicator->start_timing();
    blocks_host_ |= communicator->waits_block_host();
    works_.push_back(
        watch_->launch(std::move(launch.tickets), in_stream_ ? nullptr : launches_, [&] {
          std::unique_ptr<Work> work =
              in_stream_ ? communicator->start_in_stream(launch.primitives, deadline_)
                         : communicator->start(launch.primitives, deadline_);
          if (launch.steps.empty()) return work;
          const c10::StreamGuard behind_the_work(in_stream_ ? issuing_ : work->stream());
          for (const auto& step : launch.steps) step();
          if (!in_stream_) work->extend();
          return work;
        }));
  }

  void order(const c10::Stream& waiting) {
    for (const auto& work : works_) work->wait(deadline_);
    if (local_work_) local_work_->block(waiting);
    // The allocator hands freed memory to the issuing stream at once. Unless that is the one that
    // has waited, the watch keeps the tensors until the work is done.
    if (launches_ && waiting == issuing_) launches_->clear();
    launches_.reset();
  }

  [[nodiscard]] bool finished() const {
    // On a thread that has chosen no device, a query would take memory on the first.
    const c10::DeviceGuard on_device(group().device);
    return std::ranges::all_of(works_, &Work::done) && (!local_work_ || local_work_->query());
  }

  void block_until_finished(const Deadline& deadline) {
    const std::scoped_lock lock(mutex_);
    if (!broken_) guarded([&] { watch_->block_until([&] { return finished(); }, deadline); });
  }

  [[nodiscard]] std::exception_ptr outcome() {
    if (std::exception_ptr cause = channels_->cause()) return cause;
    for (const auto& work : works_) {
      if (const auto cause = work->error()) return std::make_exception_ptr(PeerError(*cause));
    }
    const std::scoped_lock lock(mutex_);
    return error_;
  }

  const GroupInfo& group() const override { return channels_->group(); }
  bool checking() const override { return checking_; }

  void then(std::function<void()> step) override {
    latest_ != nullptr ? latest_->steps.push_back(std::move(step)) : step();
  }

  void run(Primitive primitive) override {
    if (group().size() == 1) return run_alone(primitive);
    if (!primitive.on_device()) return run_on_host(std::move(primitive));
    std::optional<int> link;
    if (primitive.is_transfer() && !call_->without_links)
      link = std::exchange(primitive.peer, primitive.peer < group().rank ? 0 : 1);
    latest_ = &(*launches_)[link];
    latest_->primitives.push_back(std::move(primitive));
    if (latest_->tickets.empty() || latest_->tickets.back() != ticket_)
      latest_->tickets.push_back(ticket_);
  }

  void run_on_host(Primitive primitive) {
    Task task{{.route = call_->route, .on_device = true},
              [primitive = std::move(primitive)](Wire& wire) {
                wire.run(primitive);
                return std::any();
              }};
    try {
      start_on_host(channels_, std::move(task), ticket_, checking_, Blocking::kYes)->wait();
    } catch (const Error&) {
      error_ = std::current_exception();
      broken_ = true;
      throw;
    }
  }

  std::shared_ptr<Channels> channels_;
  std::shared_ptr<DeviceWatch> watch_;
  Deadline deadline_;
  bool checking_;
  c10::Stream issuing_;

  // Of the task whose algorithm is running, or ran last.
  std::shared_ptr<Ticket> ticket_;
  const Call* call_ = nullptr;
  Launch* latest_ = nullptr;

  // Fixed once the call has been launched.
  bool in_stream_ = false;
  bool blocks_host_ = false;
  std::vector<std::shared_ptr<Work>> works_;
  std::optional<c10::Event> local_work_;  // of a call that needed no communicator
  std::any result_;

  std::mutex mutex_;
  std::shared_ptr<Launches> launches_ = std::make_shared<Launches>();  // which own the tensors
  std::exception_ptr error_;
  std::atomic<bool> broken_ = false;  // the error is the group's failure, not a mismatch
};

}  // namespace

std::shared_ptr<Completion> start_on_device(const std::shared_ptr<Channels>& channels,
                                            const std::shared_ptr<DeviceWatch>& watch,
                                            const std::vector<Admitted>& calls, bool checking,
                                            Blocking blocking) {
  const auto call =
      std::make_shared<DeviceCall>(channels, watch, calls.at(0).ticket->deadline(), checking);
  call->launch(calls, blocking);
  return call;
}

}  // namespace rankmesh::detail
