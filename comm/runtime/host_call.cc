#include "rankmesh/comm/runtime/host_call.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "rankmesh/comm/runtime/host_steps.h"
#include "rankmesh/comm/types/errors.h"
#include "rankmesh/control/failure.h"

namespace rankmesh::detail {
namespace {

class HostCall final : public Completion {
 public:
  HostCall(std::shared_ptr<Channels> channels, Task task, bool checking, Blocking blocking)
      : channels_(std::move(channels)),
        task_(std::move(task)),
        record_(task_.record),
        checking_(checking),
        may_stand_(record_->route && blocking == Blocking::kNo && !task_.call.timeout &&
                   !task_.call.on_device) {
    if (!may_stand_) deadline_ = record_->deadline;
  }
  HostCall(const HostCall&) = delete;
  HostCall& operator=(const HostCall&) = delete;
  ~HostCall() override {
    if (lost_peer_) record_->close(/*failed=*/true);
  }

  void execute(bool peer_is_gone) {
    started_ = true;
    const std::exception_ptr error = attempt(peer_is_gone);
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
    record_->group->require_own_process();
    const auto waiting = record_->waiting();
    if (may_stand_) note_awaited();
    std::unique_lock lock(mutex_);
    if (!done_) Callbacks::note_call();
    const auto done = [&] { return done_; };
    const Deadline deadline = deadline_.value();
    if (!finished_.wait_until(lock, deadline.at(), done) && !keeps_own_deadline()) {
      lock.unlock();
      const std::exception_ptr error = channels_->fail(*record_, timeout(deadline));
      lock.lock();
      error_ = error;
    }
    finished_.wait(lock, done);
    const std::exception_ptr error = error_;
    lock.unlock();
    if (error) channels_->raise(error);
    return result_;
  }

  void note_awaited() override {
    record_->group->require_own_process();
    std::unique_lock lock(mutex_);
    record_->awaited = true;
    if (!deadline_) deadline_.emplace(record_->deadline.timeout());
    const std::optional<PeerError> lost = std::exchange(lost_peer_, std::nullopt);
    if (!lost) return;
    lock.unlock();
    const std::exception_ptr error = channels_->fail(*record_, *lost);
    lock.lock();
    error_ = error;
  }

  bool ready() override {
    record_->group->require_own_process();
    const std::scoped_lock lock(mutex_);
    return done_;
  }

  void when_waitable(const std::function<void()>& callback) override {
    note_awaited();
    if (record_->route) watch_deadline();
    {
      const std::scoped_lock lock(mutex_);
      if (!done_) return callbacks_.push_back(callback);
    }
    callback();
  }

  /// Has the watchdog enforce a transfer's deadline, since no thread may be waiting for it.
  void watch_deadline() {
    channels_->job().watchdog->watch([weak = weak_from_this(), this] {
      const auto self = weak.lock();
      if (!self || ready() || keeps_own_deadline()) return false;
      std::unique_lock lock(mutex_);
      const Deadline deadline = deadline_.value();
      lock.unlock();
      if (!deadline.expired() || record_->waiters > 0) return true;
      channels_->fail_unobserved(*record_, timeout(deadline));
      return false;
    });
  }

 private:
  [[nodiscard]] bool keeps_own_deadline() const { return started_ && !may_stand_; }

  [[nodiscard]] TimeoutError timeout(const Deadline& deadline) const {
    const bool has_turn = started_ || record_->is_parked;
    return timeout_error(deadline,
                         has_turn ? "" : ", behind an earlier call that has not finished");
  }

  /// Runs the call and returns its error. It closes the record, unless the call goes on on the
  /// device.
  std::exception_ptr attempt(bool peer_is_gone) {
    std::exception_ptr error;
    try {
      if (channels_->failed()) {
        error = channels_->failure(record_->operation());
      } else if (peer_is_gone || channels_->is_dropping_transfers()) {
        throw PeerError("lost a peer: it has closed or ended without coming to the transfer");
      } else {
        result_ = run_on_host(channels_, task_, checking_,
                              may_stand_ ? Deadline::never() : record_->deadline);
      }
    } catch (const MismatchError&) {
      error = std::current_exception();
    } catch (const std::exception& cause) {
      if (channels_->is_dropping_transfers()) {
        error = channels_->dropped(record_->operation());
      } else if (defer_lost_peer(cause)) {
        return std::current_exception();
      } else {
        error = channels_->fail(*record_, cause);
      }
    }
    if (error || !task_.call.on_device) record_->close(error != nullptr);
    return error;
  }

  /// Holds back the loss of a standing receive's peer until somebody waits. Returns false for any
  /// other failure.
  bool defer_lost_peer(const std::exception& cause) {
    const auto* lost = dynamic_cast<const PeerError*>(&cause);
    if (!may_stand_ || lost == nullptr || lost->verdict().cause != Verdict::Cause::kUnknown ||
        record_->route->direction != Transfer::Direction::kRecv)
      return false;
    const std::scoped_lock lock(mutex_);
    if (record_->awaited) return false;
    lost_peer_ = *lost;
    record_->is_parked = true;
    return true;
  }

  std::shared_ptr<Channels> channels_;
  Task task_;
  std::shared_ptr<Record> record_;
  bool checking_;
  bool may_stand_;
  std::atomic<bool> started_ = false;
  Result result_;

  std::mutex mutex_;
  std::condition_variable finished_;
  std::optional<Deadline> deadline_;  // It is unset while the call stands.
  bool done_ = false;
  std::exception_ptr error_;
  std::optional<PeerError> lost_peer_;
  std::vector<std::function<void()>> callbacks_;
};

}  // namespace

std::shared_ptr<Completion> start_on_host(const std::shared_ptr<Channels>& channels, Task task,
                                          bool checking, Blocking blocking) {
  const std::shared_ptr<Record> record = task.record;
  const bool has_own_timeout = task.call.timeout.has_value();
  const auto call = std::make_shared<HostCall>(channels, std::move(task), checking, blocking);
  const auto execute = [call](bool peer_is_gone = false) { call->execute(peer_is_gone); };
  if (channels->group().size() == 1) {
    execute();
  } else if (blocking == Blocking::kYes) {
    const auto waiting = record->waiting();
    if (record->route) {
      channels->transfers().start({record, execute}, blocking);
    } else {
      channels->collectives().run_or_post(execute);
    }
  } else {
    if (record->route) {
      channels->transfers().start({record, execute}, blocking);
      if (has_own_timeout) call->watch_deadline();
      if (channels->failed()) channels->transfers().release_parked();
    } else {
      channels->collectives().post(execute);
    }
    Callbacks::note_call();
  }
  return call;
}

}  // namespace rankmesh::detail
