#pragma once

#include <atomic>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <utility>

#include "rankmesh/comm/control/lane.h"
#include "rankmesh/comm/core/communicator.h"
#include "rankmesh/comm/live/job.h"

namespace rankmesh::detail {

/// One group's communicators and lanes, each made on first use, and whether they can still be
/// used. They fail together: a call cut off half-way leaves the members out of step. Thread-safe.
class Channels {
 public:
  Channels(GroupInfo group, std::shared_ptr<Job> job, GroupOptions options);

  [[nodiscard]] const GroupInfo& group() const { return group_; }
  [[nodiscard]] Job& job() const { return *job_; }
  [[nodiscard]] bool connected(bool on_device);

  /// The communicator of the whole group or, given a peer, of the link to it.
  std::shared_ptr<Communicator> communicator(bool on_device,
                                             std::optional<int> peer = std::nullopt);
  /// The same for a primitive. A transfer's peer is rewritten as its rank within the link.
  std::shared_ptr<Communicator> communicator_for(Primitive& primitive);
  /// Where CPU work is kept in order: one lane for the collectives, and one for each route.
  Lane& lane(const std::optional<Route>& route);

  [[nodiscard]] Duration timeout() const { return timeout_; }
  void set_timeout(Duration timeout);

  [[nodiscard]] bool failed() const { return failed_; }
  /// The first failure, if there has been one.
  [[nodiscard]] std::exception_ptr cause();
  /// Throws if the group has failed or is closed.
  void admit(std::string_view operation);
  /// Starts the record of a call that has been admitted.
  std::shared_ptr<Ticket> open(const Call& call, const Deadline& deadline, bool timed);
  /// Fails the call and the group, unless it has failed already, and returns what the caller is to
  /// be thrown. A timeout or a lost peer is investigated first, while the peers still see this rank
  /// waiting. Then CPU work is released.
  std::exception_ptr fail(const Ticket& call, const std::exception& cause);
  /// The same where no caller waits. The next one is thrown this error, whose text is returned.
  std::string fail_unobserved(const Ticket& call, const std::exception& cause);
  /// What to throw from `operation` on a group that has failed.
  std::exception_ptr failure(std::string_view operation);
  /// Throws `error` to the user. Only now are a failed group's kernels released: earlier, whatever
  /// is queued behind them would compute on garbage with nobody told.
  [[noreturn]] void raise(const std::exception_ptr& error);

  /// Whether the kernels have been released.
  [[nodiscard]] bool device_aborted() const { return device_aborted_; }
  /// See Communicator::give_up.
  void give_up();

  void abort();
  /// Finishes the calls that have started, each within its deadline, and frees everything. In
  /// a `hurry` they are aborted instead; what has already been sent is still delivered.
  void close(bool hurry);

 private:
  using Key = std::pair<bool, std::optional<int>>;

  struct Failure {
    std::exception_ptr error;
    std::string message;
  };

  Failure explain(const Ticket& call, const std::exception& cause);
  bool record(Failure failure, bool observed);
  void abort_communicators(bool on_device);
  std::map<Key, std::shared_ptr<Communicator>> communicators();

  std::shared_ptr<const GroupInfo> shared_group_;
  const GroupInfo& group_;
  std::shared_ptr<Job> job_;
  NcclOptions nccl_;
  std::atomic<Duration> timeout_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> closed_ = false;
  std::atomic<bool> device_aborted_ = false;

  std::mutex mutex_;
  Failure first_failure_;
  bool unobserved_ = false;
  std::map<Key, std::shared_ptr<Communicator>> communicators_;
  std::map<std::optional<Route>, Lane> lanes_;
  bool released_ = false;

  std::mutex teardown_;  // so that a communicator is not aborted while it closes
};

}  // namespace rankmesh::detail
