#include "rankmesh/comm/runtime/device_call.h"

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

class DeviceCall final : public Completion {
 public:
  DeviceCall(DeviceWatch& watch, const Deadline& deadline, bool checking)
      : channels_(watch.channels()),
        watch_(watch.shared_from_this()),
        deadline_(deadline),
        checking_(checking),
        issuing_(current_stream(channels_->group().device)) {}

  void launch(std::span<const Task> tasks, Blocking blocking) {
    const c10::DeviceGuard on_device(group().device);
    for (const Task& task : tasks) run_algorithm(task);
    in_stream_ = blocking == Blocking::kYes && launches_->size() <= 1;
    // Links are taken in ascending order on both ends, so connecting them cannot deadlock.
    for (auto& entry : *launches_) {
      if (!broken_) guarded([&] { start(entry.first, entry.second); });
    }
    if (launches_->empty() && (blocks_host_ || !in_stream_))
      local_work_.emplace(issuing_.device_type()).record(issuing_);
    if (in_stream_) launches_->clear();
    for (const Task& task : tasks) watch_->close_when_done(task.record, error_ != nullptr);
    // The watch may have released the kernels for this caller's sake, so it cannot be told later.
    if (channels_->failed()) wait();
  }

  const Result& wait() override {
    if (blocks_host_) synchronize();
    const std::scoped_lock lock(mutex_);
    if (!error_ && channels_->failed()) error_ = channels_->failure(record_->operation());
    if (!broken_ && !in_stream_) guarded([&] { order(current_stream(group().device)); });
    if (error_) channels_->raise(error_);
    return result_;
  }

  void synchronize() override { block_until_finished(deadline_); }

  void synchronize_within(Duration limit) override {
    block_until_finished(limit < deadline_.remaining() ? Deadline(limit) : deadline_);
  }

  bool ready() override { return broken_ || channels_->failed() || finished(); }

  void when_waitable(const std::function<void()>& callback) override {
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
    Records records;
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
      if (!broken_.exchange(true)) error_ = channels_->fail(*record_, error);
    }
  }

  void start(std::optional<int> link, Launch& launch) {
    record_ = launch.records.front();
    const std::shared_ptr<Communicator> communicator = channels_->communicator(true, link);
    communicator->connect(deadline_);
    communicator->set_timing(record_->timed);
    blocks_host_ |= communicator->waits_block_host();
    works_.push_back(
        watch_->launch(std::move(launch.records), in_stream_ ? nullptr : launches_, [&] {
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
    if (!broken_)
      guarded([&] { watch_->block_until([&] { return finished(); }, works_, deadline); });
  }

  [[nodiscard]] std::exception_ptr outcome() {
    if (std::exception_ptr cause = channels_->cause()) return cause;
    for (const auto& work : works_) {
      if (const auto cause = work->error()) return std::make_exception_ptr(PeerError(*cause));
    }
    const std::scoped_lock lock(mutex_);
    return error_;
  }

  const GroupInfo& group() const { return channels_->group(); }

  /// After a mismatch the data still moves, so that the other members finish.
  void run_algorithm(const Task& task) {
    record_ = task.record;
    blocks_host_ |= task.call.blocks_host;
    const auto run_on_cpu = std::bind_front(&DeviceCall::run_on_host, this);
    Wire wire(group(), checking_, run_on_cpu);
    if (!broken_) guarded([&] { result_ = task.algorithm(wire); });
    for (auto& [primitive, steps] : wire.deferred) {
      std::optional<int> link;
      if (primitive.is_transfer() && !task.call.without_links)
        link = std::exchange(primitive.peer, group().rank_in_link(primitive.peer));
      Launch& launch = (*launches_)[link];
      launch.primitives.push_back(std::move(primitive));
      std::ranges::move(steps, std::back_inserter(launch.steps));
      if (launch.records.empty() || launch.records.back() != record_)
        launch.records.push_back(record_);
    }
  }

  void run_on_host(const Primitive& primitive) {
    const auto algorithm = [primitive](Wire& wire) {
      wire.run(primitive);
      return Result();
    };
    Task task{{.on_device = true}, algorithm, record_};
    try {
      start_on_host(channels_, std::move(task), checking_, Blocking::kYes)->wait();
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
  std::shared_ptr<Record> record_;

  // Fixed once the call has been launched.
  bool in_stream_ = false;
  bool blocks_host_ = false;
  Works works_;
  std::optional<c10::Event> local_work_;  // of a call that needed no communicator
  Result result_;

  std::mutex mutex_;
  std::shared_ptr<Launches> launches_ = std::make_shared<Launches>();  // which own the tensors
  std::exception_ptr error_;
  std::atomic<bool> broken_ = false;  // the error is the group's failure, not a mismatch
};

}  // namespace

std::shared_ptr<Completion> start_on_device(DeviceWatch& watch, std::span<const Task> tasks,
                                            bool checking, Blocking blocking) {
  const auto call = std::make_shared<DeviceCall>(watch, tasks.front().record->deadline, checking);
  call->launch(tasks, blocking);
  return call;
}

}  // namespace rankmesh::detail
