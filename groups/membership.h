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

/// A process's part in a job, through all its generations, as a rank or as a spare.
class Membership {
 public:
  Membership(JobConfig config, int process)
      : config(std::move(config)),
        acceptor(
            process, this->config.first, [this] { on_alarm(); },
            [this](const VoteRecord& record) { publish(record); }) {}
  virtual ~Membership() = default;

  /// See Proposer.
  virtual RankAssignment decide(RegroupRequest request) {
    return Proposer(config, acceptor, network()).decide(request);
  }
  /// Returns at once, unless this process is a spare.
  std::optional<RankAssignment> wait_for_rank() {
    return Proposer(config, acceptor, network()).wait_for_rank();
  }

  /// Takes this process's seat, and ends its part in the last generation. It also turns the job's
  /// remote calls to the new ranks.
  virtual Generation enter(const RankAssignment& assignment,
                           const std::shared_ptr<const JobLayout>& layout, at::Device device) = 0;
  /// Starts to answer the other ranks, once the groups are ready for them.
  virtual void begin() {}
  /// The last thing that a process does.
  virtual void leave(bool /*failure*/) {}

  /// `listener` runs whenever Acceptor::alarm may have changed. Once this returns, the last one is
  /// not running.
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
