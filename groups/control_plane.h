#pragma once

#include <atomic>
#include <memory>

#include "rankmesh/comm/runtime/peers.h"
#include "rankmesh/comm/runtime/recorder.h"
#include "rankmesh/comm/runtime/verdict/inquiry.h"
#include "rankmesh/control/roll_call.h"
#include "rankmesh/control/work_queue.h"
#include "rankmesh/groups/bootstrap/join.h"

namespace rankmesh::detail {

/// A rank's standing in a running job: it answers its peers, and leaves without harming them.
class ControlPlane final : public Peers {
 public:
  ControlPlane(const JoinedJob& joined, const DescribeRank& describe,
               const std::shared_ptr<Recorder>& recorder, Duration timeout);
  ~ControlPlane() override { endpoint->stop(); }

  /// Starts to answer the peers. `on_failure`, if set, runs whenever some rank of the job has run
  /// into a failure and asks why.
  void start(std::function<void()> on_failure);

  Verdict investigate(std::int64_t call) override;
  void agree_on(int generation, const Deadline& deadline) override;
  void begin_closing() override { closing_ = true; }
  void wait_until_all_close(const Deadline& deadline) override;
  /// The rank that hosts the store stays while its peers are alive and have not left. Once one is
  /// found dead or frozen it stays for one more timeout at most, and after a `failure` for seconds.
  void leave(bool failure) override;

  const std::shared_ptr<Endpoint> endpoint;
  const std::shared_ptr<RollCall> roll_call;

 private:
  void wait_until_all_leave(bool failure);

  JobStore store_;
  StoreClient departures_;  // the status with which each rank left, and their count
  bool hosts_store_;
  Duration timeout_;
  std::shared_ptr<Recorder> recorder_;
  std::atomic<bool> closing_ = false;
  std::function<void()> on_failure_;
  WorkQueue failure_queue_{"rankmesh-dump"};
  Inquiry inquiry_;
  Survey census_;
};

}  // namespace rankmesh::detail
