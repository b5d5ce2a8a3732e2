#pragma once

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/comm/pending.h"
#include "rankmesh/comm/remote/frame.h"
#include "rankmesh/comm/trace/recorder.h"

namespace rankmesh::detail {

/// A remote call, on its caller. The first of an answer, a failure and the deadline ends it, and
/// whatever comes later is dropped. The result is decoded on the thread that waits.
class OutgoingCall final : public Completion {
 public:
  OutgoingCall(GroupInfo group, int peer, std::string function, std::shared_ptr<Ticket> ticket);

  [[nodiscard]] const std::string& group() const { return group_.name; }
  [[nodiscard]] const Deadline& deadline() const { return ticket_->deadline(); }
  /// "tp call on rank 0 (tp 0): 'score' on rank 1 (tp 1)"
  [[nodiscard]] std::string context() const;

  void take(Frame answer);
  template <typename Failure>
  void fail(const std::string& cause) {
    std::unique_lock lock(mutex_);
    end(lock, std::make_exception_ptr(Failure(context() + " " + cause)));
  }

  const std::any& wait() override;
  void synchronize() override;
  bool ready() override;
  void when_waitable(std::function<void()> callback) override;

 private:
  void end(std::unique_lock<std::mutex>& lock, const std::exception_ptr& error);
  void expire(std::unique_lock<std::mutex>& lock);

  GroupInfo group_;
  int peer_;
  std::string function_;
  std::shared_ptr<Ticket> ticket_;

  std::mutex mutex_;
  std::condition_variable ended_;
  bool done_ = false;
  std::string notice_;
  Frame answer_;
  std::any result_;
  std::exception_ptr error_;
  std::vector<std::function<void()>> callbacks_;
};

}  // namespace rankmesh::detail
