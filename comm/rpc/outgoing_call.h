#pragma once

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <string>

#include "rankmesh/comm/core/record.h"
#include "rankmesh/comm/rpc/frame.h"

namespace rankmesh::detail {

/// A remote call, on its caller. The first of an answer, a failure and the deadline ends it, and
/// whatever comes later is dropped. It holds no tensor, so the event loop may be the last to hold
/// it.
class OutgoingCall {
 public:
  explicit OutgoingCall(std::shared_ptr<Record> record) : record_(std::move(record)) {}

  /// What its caller waits on, which decodes the result on that thread.
  static std::shared_ptr<Completion> completion(std::shared_ptr<OutgoingCall> call);

  [[nodiscard]] const GroupInfo& group() const { return *record_->group; }
  [[nodiscard]] GlobalRank peer() const { return group().ranks[record_->route->peer]; }

  void take(Frame answer);
  template <typename Failure>
  void fail(const std::string& cause, const auto&... verdict) {
    end(std::make_exception_ptr(Failure(context() + " " + cause, verdict...)), {});
  }
  /// With a verdict on the peer. `outcome` is what became of the call.
  template <typename Failure>
  void fail_with_verdict(Verdict::Cause cause, const std::string& outcome) {
    const std::string finding = "a remote call to " + group().describe_rank(peer()) + " " + outcome;
    fail<Failure>(outcome, Verdict{cause, {peer()}, finding, finding});
  }
  /// Returns once it has ended, which is by its deadline.
  void wait();

 private:
  class Waiter;

  /// "tp call on rank 0 (tp 0): 'score' on rank 1 (tp 1)"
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
