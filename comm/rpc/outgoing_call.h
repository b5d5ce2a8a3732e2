#pragma once

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <string>

#include "rankmesh/comm/core/record.h"
#include "rankmesh/comm/rpc/frame.h"

namespace rankmesh::detail {

/// The caller's side of a remote call. The call ends with an answer, a failure or its deadline,
/// whichever comes first, and anything that comes later is dropped. Any thread may call its
/// methods. It holds no tensor, so it is safe for the event loop to destroy it.
class OutgoingCall {
 public:
  explicit OutgoingCall(std::shared_ptr<Record> record) : record_(std::move(record)) {}

  /// Returns the object that the caller waits on. The result is decoded on the thread that waits.
  static std::shared_ptr<Completion> completion(std::shared_ptr<OutgoingCall> call);

  [[nodiscard]] const GroupInfo& group() const { return *record_->group; }
  [[nodiscard]] GlobalRank peer() const { return group().ranks[record_->route->peer]; }

  /// Handles a reply from the peer. Any reply but a notice ends the call.
  void take(Frame answer);
  /// Ends the call with an error of type Failure.
  template <typename Failure>
  void fail(const std::string& cause, const auto&... verdict) {
    end(std::make_exception_ptr(Failure(context() + " " + cause, verdict...)), {});
  }
  /// Ends the call with an error whose verdict names the peer. `outcome` says what became of the
  /// call, as in "was cut off".
  template <typename Failure>
  void fail_with_verdict(Verdict::Cause cause, const std::string& outcome) {
    const std::string finding = "a remote call to " + group().describe_rank(peer()) + " " + outcome;
    fail<Failure>(outcome, Verdict{cause, {peer()}, finding, finding});
  }
  /// Blocks until the call has ended, which is no later than its deadline.
  void wait();

 private:
  class Waiter;

  /// Returns the start of an error message, such as "tp call on rank 0 (tp 0): 'score' on rank 1
  /// (tp 1)".
  [[nodiscard]] std::string context() const;
  void end(const std::exception_ptr& error, Frame answer);
  void expire_if_late();

  std::shared_ptr<Record> record_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::string notice_;
  Frame answer_;
  std::exception_ptr error_;
};

}  // namespace rankmesh::detail
