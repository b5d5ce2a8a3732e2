#include "rankmesh/comm/remote/outgoing_call.h"

#include <utility>

#include <fmt/format.h>

#include "rankmesh/comm/ops/codec.h"

namespace rankmesh::detail {

OutgoingCall::OutgoingCall(GroupInfo group, int peer, std::string function,
                           std::shared_ptr<Ticket> ticket)
    : group_(std::move(group)),
      peer_(peer),
      function_(std::move(function)),
      ticket_(std::move(ticket)) {}

std::string OutgoingCall::context() const {
  return fmt::format("{}: '{}' on {}", group_.context("call"), function_, group_.describe(peer_));
}

void OutgoingCall::take(Frame answer) {
  std::unique_lock lock(mutex_);
  if (deadline().expired()) expire(lock);
  if (done_) return;
  if (answer.kind == Frame::Kind::kNotice) {
    notice_ = std::move(answer.body);
  } else if (answer.kind == Frame::Kind::kError) {
    end(lock, std::make_exception_ptr(RemoteError(context() + " failed: " + answer.body,
                                                  group_.ranks[peer_], function_, answer.body)));
  } else {
    answer_ = std::move(answer);
    end(lock, nullptr);
  }
}

const std::any& OutgoingCall::wait() {
  synchronize();
  const std::scoped_lock lock(mutex_);
  if (error_) std::rethrow_exception(error_);
  if (!result_.has_value()) {
    result_ = decode_value(answer_.body, group_.device, answer_.attachments);
    answer_ = {};
  }
  return result_;
}

void OutgoingCall::synchronize() {
  const Ticket::Waiting waiting(*ticket_);
  std::unique_lock lock(mutex_);
  if (!ended_.wait_until(lock, deadline().at(), [&] { return done_; })) expire(lock);
}

bool OutgoingCall::ready() {
  std::unique_lock lock(mutex_);
  if (deadline().expired()) expire(lock);
  return done_;
}

void OutgoingCall::when_waitable(std::function<void()> callback) {
  {
    const std::scoped_lock lock(mutex_);
    if (!done_) return callbacks_.push_back(std::move(callback));
  }
  callback();
}

void OutgoingCall::end(std::unique_lock<std::mutex>& lock, const std::exception_ptr& error) {
  if (std::exchange(done_, true)) return;
  error_ = error;
  ticket_->close(error != nullptr);
  const auto callbacks = std::exchange(callbacks_, {});
  lock.unlock();
  ended_.notify_all();
  for (const auto& callback : callbacks) callback();
  lock.lock();
}

void OutgoingCall::expire(std::unique_lock<std::mutex>& lock) {
  if (done_) return;
  end(lock, std::make_exception_ptr(TimeoutError(fmt::format(
                "{} did not return within {}{}", context(), format_duration(deadline().timeout()),
                notice_.empty() ? "; it may still run" : ": " + notice_))));
}

}  // namespace rankmesh::detail
