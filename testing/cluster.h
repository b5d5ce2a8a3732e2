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

/// The ranks and spares of one in-process run: their jobs, what has become of each, and whether any
/// can still go on. They are numbered as a RankAssignment's processes are. Thread-safe.
class Cluster {
 public:
  /// `plan` is that of the charter's first seating.
  static std::shared_ptr<Cluster> make(const JobConfig& config, const Plan& plan);
  explicit Cluster(const Plan& plan);

  [[nodiscard]] const std::shared_ptr<Job>& job(int process) const {
    return processes_[process].job;
  }
  [[nodiscard]] const std::shared_ptr<Membership>& membership(int process) const {
    return processes_[process].membership;
  }

  /// Call it first on each rank's thread. Threads that this one starts are then known too.
  void adopt_thread() const;
  /// It will make no more calls.
  void finish(int process);
  void kill(int process);
  /// Blocks the calling thread until the run is over.
  void stall(int process);
  /// Whether it was killed or stalled.
  [[nodiscard]] bool is_out(int process);
  /// Ends the run, and releases every rank. The first failure stands.
  void fail(const std::exception_ptr& failure);
  void wait_until_over(const Deadline& deadline = Deadline::never());

  /// Watches until the run is over, and returns its failure, if any. `note` ends a deadlock's
  /// message.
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
    std::vector<RpcAgent::Lost> on_death;
  };
  /// One generation.
  struct GenerationState {
    Plan plan;
    Ranks processes;    ///< by rank
    Verdicts verdicts;  ///< the latest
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
