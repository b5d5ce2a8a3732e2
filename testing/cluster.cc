#include "rankmesh/testing/cluster.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/groups/session.h"
#include "rankmesh/testing/run_ranks.h"

namespace rankmesh::detail {
namespace {

/// A new thread inherits its creator's name, so this counts the threads that ranks have started
/// too.
int threads_named(const std::string& name) {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string found;
    std::getline(std::ifstream(task.path() / "comm"), found);
    count += found == name ? 1 : 0;
  }
  return count;
}

}  // namespace

class Cluster::Neighbours final : public Peers {
 public:
  Neighbours(const std::shared_ptr<Cluster>& cluster, GlobalRank self)
      : cluster_(cluster), self_(self) {}

  Verdict investigate(std::int64_t call) override {
    const auto cluster = cluster_.lock();
    if (!cluster) return {};
    const std::scoped_lock lock(cluster->mutex_);
    // Waits that were cut short together share the analysis from before any had ended.
    if (!cluster->verdicts_[self_].contains(call) && !cluster->over_)
      return cluster->analyse_now()[self_][call];
    return cluster->verdicts_[self_][call];
  }

  void agree_on(int generation, const Deadline& deadline) override {
    const auto cluster = cluster_.lock();
    if (!cluster) throw AbortedError("the run of the ranks has ended");
    GroupInfo world = whole_job(std::make_shared<Layout>(cluster->plan_), self_, at::kCPU);
    world.name = "the next generation";
    cluster->hub_.transport()({.members = world, .generation = generation})->connect(deadline);
  }

  void begin_closing() override {
    if (const auto cluster = cluster_.lock()) cluster->finish(self_);
  }

  void wait_until_all_close(const Deadline& deadline) override {
    const auto cluster = cluster_.lock();
    if (!cluster) return;
    std::unique_lock lock(cluster->mutex_);
    cluster->ended_.wait_until(lock, deadline.at(), [&] { return cluster->over_; });
  }

  void leave(bool /*failure*/) override {}

 private:
  std::weak_ptr<Cluster> cluster_;
  GlobalRank self_;
};

std::shared_ptr<Cluster> Cluster::make(const Plan& plan) {
  const auto cluster = std::make_shared<Cluster>(plan);
  for (const GlobalRank rank : Ranks::range(0, plan.world_size())) {
    const auto job = std::make_shared<Job>();
    job->cpu = cluster->hub_.transport();
    job->peers = std::make_shared<Neighbours>(cluster, rank);
    job->rpc = std::make_shared<RpcAgent>(
        rank, at::kCPU, [rank, weak = std::weak_ptr(cluster)](const auto&... how) {
          if (const auto alive = weak.lock()) return alive->dial(rank, how...);
          throw PeerError("the run of the ranks has ended");
        });
    cluster->ranks_.push_back({job});
  }
  return cluster;
}

Cluster::Cluster(const Plan& plan)
    : plan_(plan),
      hub_(plan.world_size()),
      thread_name_(fmt::format("ranks-{}", syscall(SYS_gettid))) {}

void Cluster::adopt_thread() const {
  pthread_setname_np(pthread_self(), thread_name_.c_str());
}

void Cluster::finish(GlobalRank rank) {
  job(rank)->recorder->note_closing();
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(ranks_[rank.value()].finished, true) && ++finished_ == plan_.world_size())
    changed_.notify_all();
}

void Cluster::kill(GlobalRank rank) {
  std::unique_lock lock(mutex_);
  ranks_[rank.value()].dead = true;
  const auto connections = std::exchange(ranks_[rank.value()].on_death, {});
  lock.unlock();
  hub_.kill(rank);
  for (const RpcAgent::Lost& lost : connections) lost("a process has ended");
}

RpcAgent::Send Cluster::dial(GlobalRank caller, GlobalRank peer, const RpcAgent::Send& answered,
                             const RpcAgent::Lost& lost) {
  const std::scoped_lock lock(mutex_);
  if (ranks_[peer.value()].dead) throw PeerError("its process has ended");
  for (const GlobalRank end : {caller, peer}) ranks_[end.value()].on_death.push_back(lost);
  return job(peer)->rpc->connect_in_process(answered);
}

void Cluster::stall(GlobalRank rank) {
  std::unique_lock lock(mutex_);
  ranks_[rank.value()].stalled = true;
  ++stalled_threads_;
  ended_.wait(lock, [&] { return over_; });
}

bool Cluster::is_out(GlobalRank rank) {
  const std::scoped_lock lock(mutex_);
  return ranks_[rank.value()].dead || ranks_[rank.value()].stalled;
}

void Cluster::fail(const std::exception_ptr& failure) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = failure;
  changed_.notify_all();
}

void Cluster::wait_until_over() {
  std::unique_lock lock(mutex_);
  ended_.wait(lock, [&] { return over_; });
}

std::exception_ptr Cluster::supervise(const std::string& note,
                                      const std::function<bool()>& interrupted) {
  constexpr Duration kPeriod(5);
  std::unique_lock lock(mutex_);
  while (!failure_) {
    const bool idle = std::ranges::all_of(ranks_, [](const Rank& rank) {
      return (rank.finished || rank.stalled) && rank.job->recorder->activity().busy_streams == 0;
    });
    if (idle) break;
    if (is_stuck()) {
      verdicts_ = analyse_now();
      stalled_threads_ > 0 ? hub_.expire_waits() : void(failure_ = deadlock(note));
    }
    if (!failure_) changed_.wait_for(lock, kPeriod);
    lock.unlock();
    if (interrupted && interrupted())
      fail(std::make_exception_ptr(AbortedError("the run was interrupted")));
    lock.lock();
  }
  over_ = true;
  ended_.notify_all();
  hub_.shut_down();
  return failure_;
}

// Nothing can go on if every call in flight is parked in the hub or queued behind one that is, and
// every thread of the ranks is blocked or done. An open remote call is never parked, since its
// function may be at work.
bool Cluster::is_stuck() const {
  bool stuck = false;
  hub_.freeze([&](const std::vector<int>& parked) {
    int blocked_threads = finished_ + stalled_threads_;
    for (std::size_t i = 0; i < ranks_.size(); ++i) {
      const Rank& rank = ranks_[i];
      const auto [busy_streams, waiting_threads] = rank.job->recorder->activity();
      if (busy_streams != parked[i] || (waiting_threads == 0 && !rank.finished && !rank.stalled))
        return;
      blocked_threads += waiting_threads;
    }
    stuck = std::ranges::max(parked) > 0 && threads_named(thread_name_) == blocked_threads;
  });
  return stuck;
}

Verdicts Cluster::analyse_now() const {
  JobStatus job;
  for (const GlobalRank rank : Ranks::range(0, plan_.world_size())) {
    ranks_[rank.value()].dead ? void(job.dead.insert(rank))
                              : void(job.ranks.emplace(rank, this->job(rank)->recorder->status()));
  }
  return analyse(job, [&](GlobalRank rank) { return plan_.describe(rank); });
}

std::exception_ptr Cluster::deadlock(const std::string& note) const {
  constexpr std::size_t kMostShown = 4;
  std::string message = "no rank can go on" + note;
  std::optional<Verdict> first;
  std::set<std::string> findings;
  for (const auto& [rank, calls] : verdicts_) {
    for (const auto& [call, verdict] : calls) {
      if (!first) first = verdict;
      if (findings.size() < kMostShown && findings.insert(verdict.finding).second)
        message += fmt::format("\n  on {}: {}", plan_.describe(rank), verdict.text);
    }
  }
  return std::make_exception_ptr(DeadlockError(message, first.value_or(Verdict())));
}

}  // namespace rankmesh::detail
