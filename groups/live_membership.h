#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "rankmesh/control/tree_query.h"
#include "rankmesh/groups/backends.h"
#include "rankmesh/groups/control_plane.h"
#include "rankmesh/groups/end_watch.h"
#include "rankmesh/groups/membership.h"
#include "rankmesh/groups/status/spare_query.h"
#include "rankmesh/groups/store_failover.h"

namespace rankmesh::detail {

/// Tells the builder how this process finds the others: through its launcher, through a store that
/// the program has passed, or at the address that was given to join_jobs().
struct JoinMethod {
  Launch launch;
  /// Runs the rendezvous. It is not called if the job has only one process.
  std::function<JoinedJob(const Plan&, const Site&)> join;
};

/// The membership of a process that has joined the others over the network. It owns the process's
/// control socket and its connection to the store, and answers Paxos messages as soon as it is
/// constructed.
class LiveMembership final : public Membership {
 public:
  LiveMembership(JoinedJob joined, const Plan& plan, std::shared_ptr<Job> job, JobBackends backends,
                 std::function<RankReport()> own_report, const std::string& host);
  ~LiveMembership() override;

  RankAssignment decide(const RegroupRequest& request) override;
  Generation enter(const RankAssignment& assignment, const std::shared_ptr<const JobLayout>& layout,
                   at::Device device) override;
  void begin() override;
  void leave(bool failure) override;

  /// Asks every rank what it is doing. Only a process that has a rank may call it.
  JobReport status() { return control_.load()->status(); }

  /// Leaves the job after a failure that came before begin(), in such a way that the other ranks
  /// learn of it.
  void abandon();

 private:
  PaxosNetwork network() override;
  void on_alarm() override;
  void publish(const VoteRecord& record) override { end_watch_.publish(record); }
  void open_control(const RankAssignment& assignment,
                    const std::shared_ptr<const JobLayout>& layout);

  JoinedJob joined_;
  std::shared_ptr<Job> job_;
  JobBackends backends_;
  std::function<RankReport()> own_report_;
  StoreFailover store_failover_;
  EndWatch end_watch_;
  TreeQuery paxos_query_;
  SpareQuery spare_query_;
  WorkQueue alarms_{"rankmesh-alarm"};
  std::function<void()> on_failure_;
  /// Keeps open the local sockets by which `rankmesh status` finds the job.
  std::shared_ptr<void> beacon_;

  std::atomic<std::shared_ptr<ControlPlane>> control_;  ///< Null on a spare.
};

}  // namespace rankmesh::detail
