#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "rankmesh/comm/runtime/job.h"
#include "rankmesh/comm/runtime/verdict/analysis.h"
#include "rankmesh/groups/membership.h"
#include "rankmesh/testing/in_process_backend.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// Simulates the processes of one run_ranks() call, each of which is really a thread. It holds
/// their jobs, knows which have finished, died or stalled, and detects a deadlock. Processes are
/// numbered as in a RankAssignment, so the spares follow the ranks. Any thread may use it.
class Cluster {
 public:
  /// `plan` must be the plan for `config.first`.
  static std::shared_ptr<Cluster> make(const JobConfig& config, const Plan& plan);
  explicit Cluster(const Plan& plan);

  [[nodiscard]] const std::shared_ptr<Job>& job(int process) const {
    return processes_[process].job;
  }
  [[nodiscard]] const std::shared_ptr<Membership>& membership(int process) const {
    return processes_[process].membership;
  }

  /// Marks the calling thread as a rank's, along with any threads that it starts later. Each rank's
  /// thread calls it before it runs the test's code.
  void adopt_thread() const;
  /// Records that the process will make no more calls.
  void finish(int process);
  /// Simulates the process's death, so that calls which need it fail.
  void kill(int process);
  /// Simulates a frozen process, by blocking the calling thread until the run is over.
  void stall(int process);
  /// Returns whether the process was killed or stalled.
  [[nodiscard]] bool is_out(int process);
  /// Ends the run and releases every rank. If it is called several times, the first failure is
  /// kept.
  void fail(const std::exception_ptr& failure);
  /// Blocks until supervise() has ended the run, or until the deadline.
  void wait_until_over(const Deadline& deadline = Deadline::never());

  /// Watches the ranks until all are done, one has failed, they are deadlocked, or `interrupted`
  /// returns true. Then it ends the run, and returns the failure if there was one. `note` is added
  /// to the message of a deadlock.
  std::exception_ptr supervise(const std::string& note, const std::function<bool()>& interrupted);

 private:
  class InProcessPeers;
  class InProcessMembership;
  struct Process {
    std::shared_ptr<Job> job;
    std::shared_ptr<Membership> membership;
    bool finished = false;
    bool dead = false;
    bool stalled = false;
    std::vector<RpcAgent::Lost> on_death;  ///< Tells its remote-call connections that it has died.
  };

  struct GenerationState {
    Plan plan;
    Ranks processes;    ///< The process that holds each rank.
    Verdicts verdicts;  ///< From the last time that the ranks were stuck.
  };

  Ranks open_generation(const RankAssignment& assignment, const JobLayout& layout);
  VoteTally ask(const std::set<int>& processes, const PaxosMessage& message);
  std::map<int, VoteRecord> dead_vote_records();
  RpcAgent::Send dial(int caller, int peer, const RpcAgent::Send& answered,
                      const RpcAgent::Lost& lost);
  [[nodiscard]] bool is_stuck() const;
  [[nodiscard]] Verdicts analyse_now(const GenerationState& state) const;
  [[nodiscard]] static std::exception_ptr deadlock(const GenerationState& state,
                                                   const std::string& note);

  InProcessBackend backend_;
  std::string thread_name_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable ended_;
  std::deque<Process> processes_;
  std::map<int, GenerationState> generations_;
  int finished_ = 0;
  int stalled_threads_ = 0;
  bool over_ = false;
  std::exception_ptr failure_;
};

}  // namespace rankmesh::detail
