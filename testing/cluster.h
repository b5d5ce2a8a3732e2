#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "rankmesh/comm/runtime/job.h"
#include "rankmesh/comm/runtime/verdict/analysis.h"
#include "rankmesh/testing/hub.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// The ranks of one in-process run: their jobs, what has become of each, and whether any can still
/// go on. Thread-safe.
class Cluster : public std::enable_shared_from_this<Cluster> {
 public:
  static std::shared_ptr<Cluster> make(const Plan& plan);
  explicit Cluster(const Plan& plan);

  [[nodiscard]] const std::shared_ptr<Job>& job(GlobalRank rank) const {
    return ranks_[rank.value()].job;
  }

  /// Call it first on each rank's thread. Threads that this one starts are then known too.
  void adopt_thread() const;
  /// The rank will make no more calls.
  void finish(GlobalRank rank);
  void kill(GlobalRank rank);
  /// Blocks the calling thread until the run is over.
  void stall(GlobalRank rank);
  /// Whether it was killed or stalled.
  [[nodiscard]] bool is_out(GlobalRank rank);
  /// Ends the run, and releases every rank. The first failure stands.
  void fail(const std::exception_ptr& failure);
  void wait_until_over();

  /// Watches until the run is over, and returns its failure, if any. `note` ends a deadlock's
  /// message.
  std::exception_ptr supervise(const std::string& note, const std::function<bool()>& interrupted);

 private:
  class Neighbours;
  struct Rank {
    std::shared_ptr<Job> job;
    bool finished = false;
    bool dead = false;
    bool stalled = false;
    std::vector<RpcAgent::Lost> on_death;
  };

  RpcAgent::Send dial(GlobalRank caller, GlobalRank peer, const RpcAgent::Send& answered,
                      const RpcAgent::Lost& lost);
  [[nodiscard]] bool is_stuck() const;
  [[nodiscard]] Verdicts analyse_now() const;
  [[nodiscard]] std::exception_ptr deadlock(const std::string& note) const;

  Plan plan_;
  Hub hub_;
  std::string thread_name_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable ended_;
  std::deque<Rank> ranks_;
  int finished_ = 0;
  int stalled_threads_ = 0;
  bool over_ = false;
  std::exception_ptr failure_;
  Verdicts verdicts_;  ///< the latest
};

}  // namespace rankmesh::detail
