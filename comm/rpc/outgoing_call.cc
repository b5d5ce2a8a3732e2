#include "rankmesh/comm/rpc/outgoing_call.h"

#include <thread>
#include <utility>

#include <fmt/format.h>

namespace rankmesh::detail {

class OutgoingCall::Waiter final : public Completion {
 public:
  explicit Waiter(std::shared_ptr<OutgoingCall> call) : call_(std::move(call)) {}

  const Result& wait() override {
    call_->group().require_own_process();
    call_->wait();
    if (call_->error_) std::rethrow_exception(call_->error_);
    const std::scoped_lock lock(decoding_);
    if (!std::holds_alternative<Value>(result_)) {
      result_ = take_value(call_->answer_, call_->group().device);
      call_->answer_ = {};
    }
    return result_;
  }

  bool ready() override {
    call_->group().require_own_process();
    call_->expire_if_late();
    return !call_->record_->is_open();
  }

 private:
  std::shared_ptr<OutgoingCall> call_;
  std::mutex decoding_;
  Result result_;
};

std::shared_ptr<Completion> OutgoingCall::completion(std::shared_ptr<OutgoingCall> call) {
  return std::make_shared<Waiter>(std::move(call));
}

void OutgoingCall::take(Frame answer) {
  expire_if_late();
  if (answer.kind == Frame::Kind::kNotice) {
    const std::scoped_lock lock(mutex_);
    notice_ = std::move(answer.body);
  } else if (answer.kind == Frame::Kind::kError) {
    const RemoteError error(context() + " failed: " + answer.body, peer(),
                            record_->signature.detail, answer.body, answer.traceback);
    end(std::make_exception_ptr(error), {});
  } else if (answer.kind == Frame::Kind::kClosed) {
    fail_with_verdict<PeerError>(Verdict::Cause::kLeftEarly,
                                 "was cut off: the peer has closed its collection");
  } else {
    end(nullptr, std::move(answer));
  }
}

void OutgoingCall::wait() {
  const auto waiting = record_->waiting();
  // Waking an idle core can take longer than a small call does, so spin briefly before sleeping.
  // Yielding lets other threads use the core meanwhile.
  constexpr std::chrono::microseconds kStayAwake(200);
  while (record_->is_open() && record_->deadline.elapsed() < kStayAwake) std::this_thread::yield();
  std::unique_lock lock(mutex_);
  if (ended_.wait_until(lock, record_->deadline.at(), [&] { return !record_->is_open(); })) return;
  lock.unlock();
  expire_if_late();
}

std::string OutgoingCall::context() const {
  return fmt::format("{}: '{}' on {}", group().context(Operation::kCall), record_->signature.detail,
                     group().describe_rank(peer()));
}

void OutgoingCall::end(const std::exception_ptr& error, Frame answer) {
  {
    const std::scoped_lock lock(mutex_);
    if (!record_->is_open()) return;
    error_ = error;
    answer_ = std::move(answer);
    record_->close(error != nullptr);
  }
  ended_.notify_all();
}

void OutgoingCall::expire_if_late() {
  if (!record_->deadline.expired()) return;
  std::unique_lock lock(mutex_);
  const std::string why = notice_.empty() ? "; it may still run" : ": " + notice_;
  // If the peer has sent no notice, we cannot tell whether it is slow or frozen.
  const auto cause = notice_.empty() ? Verdict::Cause::kUnknown : Verdict::Cause::kLate;
  lock.unlock();
  fail_with_verdict<TimeoutError>(
      cause, "did not return within " + format_duration(record_->deadline.timeout()) + why);
}

}  // namespace rankmesh::detail
