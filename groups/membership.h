#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "rankmesh/comm/runtime/job.h"
#include "rankmesh/groups/job_layout.h"
#include "rankmesh/groups/recovery/proposer.h"

namespace rankmesh::detail {

/// A process's membership of a job, as a rank or as a spare. It lasts through all of the job's
/// generations, and holds the process's Paxos acceptor. LiveMembership implements it over the
/// network, and run_ranks() has an implementation for threads.
class Membership {
 public:
  Membership(JobConfig config, int process)
      : config(std::move(config)),
        acceptor(
            process, this->config.first, [this] { on_alarm(); },
            [this](const VoteRecord& record) { publish(record); }) {}
  virtual ~Membership() = default;

  /// Agrees with the other processes on the next rank assignment. See Proposer::decide().
  virtual RankAssignment decide(const RegroupRequest& request) {
    return Proposer(config, acceptor, network()).decide(request);
  }
  /// Returns the first assignment in which this process has a rank. That is immediate, except on a
  /// spare, which gets nothing if it is never needed. See Proposer::wait_for_rank().
  std::optional<RankAssignment> wait_for_rank() {
    return Proposer(config, acceptor, network()).wait_for_rank();
  }

  /// Takes up this process's rank in `assignment`, and ends its part in the previous generation. It
  /// also redirects the job's remote calls to the new ranks. The caller numbers the result.
  virtual Generation enter(const RankAssignment& assignment,
                           const std::shared_ptr<const JobLayout>& layout, at::Device device) = 0;
  /// Starts answering the other ranks. Call it after enter(), once the groups are ready.
  virtual void begin() {}
  /// Leaves the job. Nothing else may be called afterwards.
  virtual void leave(bool /*failure*/) {}

  /// Sets the function that runs whenever Acceptor::alarm() may have changed. When this returns,
  /// the previous listener is no longer running.
  void listen(std::function<void()> listener) {
    const std::scoped_lock lock(mutex_);
    listener_ = std::move(listener);
  }

  const JobConfig config;
  Acceptor acceptor;

 protected:
  virtual PaxosNetwork network() = 0;
  virtual void on_alarm() { tell_listener(); }
  /// Leaves the record where others can read it after this process has ended.
  virtual void publish(const VoteRecord& /*record*/) {}
  void tell_listener() {
    const std::scoped_lock lock(mutex_);
    if (listener_) listener_();
  }

 private:
  std::mutex mutex_;
  std::function<void()> listener_;
};

}  // namespace rankmesh::detail
