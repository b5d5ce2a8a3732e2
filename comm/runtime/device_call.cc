#include "rankmesh/comm/runtime/device_call.h"

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>

#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/comm/runtime/device_agreement.h"
#include "rankmesh/comm/types/errors.h"
#include "rankmesh/control/failure.h"

namespace rankmesh::detail {
namespace {

c10::Stream current_stream(at::Device device) {
  return torch_private::DeviceApi(device.type()).getStream(device);
}

/// Makes a device the current one while the result lives. A plain DeviceGuard would call the driver
/// when it ends, even if it had changed nothing.
c10::OptionalDeviceGuard switch_to(at::Device device) {
  if (torch_private::DeviceApi(device.type()).getDevice() == device)
    return c10::OptionalDeviceGuard();
  return c10::OptionalDeviceGuard(device);
}

/// Sleeps for a share of the time waited so far, which bounds the delay that polling adds.
void pause_since(Deadline::Clock::time_point start) {
  constexpr int kShare = 16;
  constexpr std::chrono::nanoseconds kLongest = std::chrono::milliseconds(1);
  std::this_thread::sleep_for(std::min(kLongest, (Deadline::Clock::now() - start) / kShare));
}

/// A communicator has refused a call before any of it was launched, so the group is unharmed.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// What a call asks of one communicator, and the steps that use what arrives.
struct Part {
  explicit Part(std::optional<int> link) : link(link) {}

  /// The peer of the link. It is unset for the whole group's communicator.
  std::optional<int> link;
  c10::SmallVector<Primitive, 2> primitives;
  std::vector<std::function<void()>> steps;
  Records records;
};

/// Keeps alive the tensors of work that runs on another stream than the caller's.
class TensorsInUse {
 public:
  void take(Part& part) {
    for (Primitive& primitive : part.primitives) {
      for (at::Tensor* tensor : {&primitive.input, &primitive.output, &primitive.factor}) {
        if (tensor->defined()) tensors_.push_back(std::move(*tensor));
      }
      std::ranges::move(primitive.pieces, std::back_inserter(tensors_));
      std::ranges::move(primitive.arriving, std::back_inserter(tensors_));
    }
    std::ranges::move(part.steps, std::back_inserter(steps_));
  }
  void give_up(SpentTensors& spent) {
    std::ranges::move(tensors_, std::back_inserter(spent));
    tensors_.clear();
    steps_.clear();
  }

 private:
  SpentTensors tensors_;
  std::vector<std::function<void()>> steps_;
};

/// Sorts the primitives of a call's tasks by communicator, and logs each task for comparing.
class Parts final : public DeviceSteps {
 public:
  explicit Parts(Channels& channels) : channels_(channels), group_(channels.group()) {}

  void begin(const Task& task) {
    task_ = &task;
    last_ = nullptr;
  }

  void add(Primitive&& primitive) override {
    std::optional<int> link;
    if (primitive.is_transfer() && !task_->call.without_links) link = primitive.peer;
    if (channels_.generation().gpu.may_refuse_streams()) require_acceptance(link);
    if (task_->record->digest) log(primitive);
    if (link) primitive.peer = group_.rank_in_link(*link);
    // Links are taken in ascending order on both ends, so connecting them cannot deadlock.
    last_ = std::ranges::lower_bound(list, link, {}, &Part::link);
    if (last_ == list.end()) {
      last_ = &list.emplace_back(link);
    } else if (last_->link != link) {
      last_ = list.insert(last_, Part(link));
    }
    last_->primitives.push_back(std::move(primitive));
    if (last_->records.empty() || last_->records.back() != task_->record)
      last_->records.push_back(task_->record);
  }

  void then(std::function<void()>&& step) override {
    if (last_ == nullptr) return step();
    last_->steps.push_back(std::move(step));
  }

  c10::SmallVector<Part, 1> list;

 private:
  void require_acceptance(std::optional<int> link) const {
    if (auto why = channels_.device_communicator(link)->why_not_on(current_stream(group_.device)))
      throw Refusal(*why);
  }

  void log(const Primitive& primitive) const {
    using enum Transfer::Direction;
    Channels::Sequence sequence;
    if (primitive.is_transfer()) {
      sequence = {Route{primitive.peer, primitive.kind == Primitive::Kind::kSend ? kSend : kRecv},
                  !task_->call.without_links};
    }
    channels_.log_call(sequence, task_->record, primitive.kind);
  }

  Channels& channels_;
  const GroupInfo& group_;
  const Task* task_ = nullptr;
  Part* last_ = nullptr;
};

class DeviceCall final : public Completion {
 public:
  DeviceCall(std::shared_ptr<Channels> channels, const Deadline& deadline)
      : channels_(std::move(channels)),
        deadline_(deadline),
        issuing_(current_stream(group().device)) {}

  void launch(std::span<const Task> tasks, Blocking blocking) {
    const auto on_device = switch_to(group().device);
    const at::AutoDispatchBelowADInplaceOrView outside_autograd;
    Parts parts(*channels_);
    for (const Task& task : tasks) run_algorithm(task, parts);
    in_stream_ = blocking == Blocking::kYes && parts.list.size() <= 1;
    if (!in_stream_) in_use_ = std::make_shared<TensorsInUse>();
    for (Part& part : parts.list) {
      if (!broken_) guarded([&] { start(part); });
    }
    if (parts.list.empty() && (blocks_host_ || !in_stream_) && !broken_)
      guarded([&] { local_work_.emplace(issuing_.device_type()).record(issuing_); });
    // Nothing else watches work that needs no communicator, so its record stays open meanwhile.
    if (local_work_ && in_stream_) synchronize();
    for (const Task& task : tasks) {
      // A transfer counts as awaited if other work is queued behind it. That can be ruled out only
      // for one that is launched alone and on a side stream.
      if (task.call.route && (in_stream_ || tasks.size() > 1)) task.record->awaited = true;
      task.record->end_part(error_ != nullptr);
    }
    // DeviceWatch may have released the kernels to unblock this caller, so it must get the error
    // now.
    if (channels_->failed()) wait();
  }

  const Result& wait() override {
    group().require_own_process();
    if (blocks_host_) synchronize();
    SpentTensors spent;
    const std::scoped_lock lock(mutex_);
    if (!broken_ && !in_stream_) guarded([&] { order(spent); });
    if (!error_ && channels_->failed()) error_ = channels_->failure(record_->operation());
    if (!error_ && was_dropped()) error_ = channels_->dropped(record_->operation());
    if (error_) channels_->raise(error_);
    return result_;
  }

  const Result* try_wait(SpentTensors& spent) override {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    if (!lock || group().process.is_inherited() || blocks_host_ || error_ || channels_->failed() ||
        was_dropped())
      return nullptr;
    try {
      if (!in_stream_) order(spent);
    } catch (const std::exception&) {
      // wait() will hit the same error, and is allowed to block while it explains it.
      return nullptr;
    }
    return &result_;
  }

  void synchronize() override { block_until_finished(deadline_); }

  void synchronize_within(Duration limit) override {
    block_until_finished(limit < deadline_.remaining() ? Deadline(limit) : deadline_);
  }

  bool ready() override try {
    group().require_own_process();
    return broken_ || channels_->failed() || finished();
  } catch (const c10::Error&) {
    if (!channels_->generation().watch->fail_if_gpu_is_broken()) throw;
    return true;
  }

  void when_waitable(const std::function<void()>& callback) override {
    record_->awaited = true;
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

  std::optional<std::chrono::nanoseconds> duration() override {
    return !works_.empty() && finished() ? works_.back()->duration() : std::nullopt;
  }

 private:
  template <typename Step>
  void guarded(const Step& step) {
    try {
      step();
    } catch (const MismatchError&) {
      error_ = std::current_exception();
    } catch (const Refusal& refusal) {
      broken_ = true;
      error_ = std::make_exception_ptr(
          ArgumentError(group().context(record_->operation()) + ": " + refusal.what()));
    } catch (const std::exception& error) {
      if (!broken_.exchange(true)) error_ = channels_->fail(*record_, error);
    }
  }

  void start(Part& part) {
    if (record_ != part.records.front()) record_ = part.records.front();
    const auto watched = channels_->work().launching(record_);
    const std::shared_ptr<DeviceCommunicator> communicator =
        channels_->device_communicator(part.link);
    blocks_host_ |= communicator->waits_block_host();
    const std::shared_ptr<DeviceWork>& work = works_.emplace_back(communicator->launch(
        {part.primitives, issuing_, deadline_, record_->sequence, in_stream_, record_->timed}));
    const auto hand_over = c10::make_scope_exit([&] {
      if (in_use_) in_use_->take(part);
      channels_->work().add(std::move(part.records), work, in_use_);
    });
    if (part.steps.empty()) return;
    const c10::StreamGuard behind_the_work(in_stream_ ? issuing_ : work->stream());
    for (const auto& step : part.steps) step();
    if (!in_stream_) work->extend();
  }

  [[nodiscard]] bool was_dropped() const {
    return channels_->work().is_released() && !record_->has_completed();
  }

  void order(SpentTensors& spent) {
    if (record_->route) record_->awaited = true;
    const c10::Stream waiting = current_stream(group().device);
    for (const auto& work : works_) work->order(waiting, deadline_);
    if (local_work_) local_work_->block(waiting);
    // The allocator hands freed memory to the issuing stream at once. Unless that is the one that
    // has waited, the group keeps the tensors until the work is done.
    if (in_use_ && waiting == issuing_) in_use_->give_up(spent);
    in_use_.reset();
  }

  [[nodiscard]] bool finished() const {
    // On a thread that has chosen no device, a query would take memory on the first.
    const auto on_device = switch_to(group().device);
    return std::ranges::all_of(works_, &DeviceWork::done) && (!local_work_ || local_work_->query());
  }

  /// A call that has finished well is not blamed for what happens to its communicator later.
  [[nodiscard]] std::optional<std::string> error_on_device() const {
    for (const auto& work : works_) {
      if (auto error = record_->is_open() ? work->error() : std::nullopt) return error;
    }
    return std::nullopt;
  }

  void block_until_finished(const Deadline& deadline) {
    group().require_own_process();
    const std::scoped_lock lock(mutex_);
    if (!broken_) guarded([&] { poll_until_finished(deadline); });
  }

  void poll_until_finished(const Deadline& deadline) {
    std::optional<Deadline::Clock::time_point> start;
    while (true) {
      // Work that was aborted or broke can count as done, so the other two are asked afterwards.
      const bool done = finished();
      if (channels_->failed()) throw AbortedError("aborted");
      if (const auto error = error_on_device()) throw PeerError(*error);
      if (local_work_) record_->gpu_is_behind = !done;
      if (done) break;
      if (deadline.expired()) throw timeout_on_device(deadline);
      if (!start) start_comparing_device_calls(*channels_);
      pause_since(start ? *start : start.emplace(Deadline::Clock::now()));
    }
    compare_device_calls(*channels_);
    if (channels_->failed()) throw AbortedError("aborted");
  }

  [[nodiscard]] std::exception_ptr outcome() {
    if (std::exception_ptr cause = channels_->cause()) return cause;
    if (const auto error = error_on_device()) return std::make_exception_ptr(PeerError(*error));
    const std::scoped_lock lock(mutex_);
    return error_;
  }

  const GroupInfo& group() const { return channels_->group(); }

  /// After a mismatch the data still moves, so that the other members finish.
  void run_algorithm(const Task& task, Parts& parts) {
    record_ = task.record;
    blocks_host_ |= task.call.blocks_host;
    const auto run_on_cpu = std::bind_front(&DeviceCall::run_on_host, this);
    parts.begin(task);
    PrimitiveRunner runner(group(), run_on_cpu, &parts);
    if (!broken_) guarded([&] { result_ = task.algorithm(runner); });
  }

  void run_on_host(const Primitive& primitive) {
    const auto algorithm = [primitive](PrimitiveRunner& runner) {
      runner.run(primitive);
      return Result();
    };
    Task task{{.on_device = true}, algorithm, record_};
    try {
      start_on_host(channels_, std::move(task), /*checking=*/false, Blocking::kYes)->wait();
    } catch (const Error&) {
      error_ = std::current_exception();
      broken_ = true;
      throw;
    }
  }

  std::shared_ptr<Channels> channels_;
  Deadline deadline_;
  c10::Stream issuing_;

  // This is the record of the task whose algorithm is running, or else of the last launch.
  std::shared_ptr<Record> record_;

  // These do not change after the call has been launched.
  bool in_stream_ = false;
  bool blocks_host_ = false;
  c10::SmallVector<std::shared_ptr<DeviceWork>, 1> works_;
  std::optional<c10::Event> local_work_;  // It marks the end of a call that needed no communicator.
  Result result_;

  std::mutex mutex_;
  // It is null where the order of the caller's stream keeps the tensors safe.
  std::shared_ptr<TensorsInUse> in_use_;
  std::exception_ptr error_;
  // It is set if the error stops the call. After a mismatch, the data still moves.
  std::atomic<bool> broken_ = false;
};

}  // namespace

std::shared_ptr<Completion> start_on_device(const std::shared_ptr<Channels>& channels,
                                            std::span<const Task> tasks, Blocking blocking) {
  auto call = std::make_shared<DeviceCall>(channels, tasks.front().record->deadline);
  call->launch(tasks, blocking);
  return call;
}

}  // namespace rankmesh::detail
