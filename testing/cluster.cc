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

  bool has_ended(GlobalRank rank) override {
    const auto cluster = cluster_.lock();
    if (!cluster) return true;
    const std::scoped_lock lock(cluster->mutex_);
    return cluster->ranks_[rank.value()].dead;
  }

  void ask_to_answer(GlobalRank rank, int link) override {
    const auto cluster = cluster_.lock();
    if (!cluster || !cluster->job(rank)->switchboard->answer(self_, link))
      throw PeerError("it has closed its collection");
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
    const auto job = std::make_shared<Job>(rank);
    job->cpu = cluster->hub_.transport(/*counted=*/true);
    job->peers = std::make_shared<Neighbours>(cluster, rank);
    job->switchboard = std::make_shared<Switchboard>(whole_job(plan, rank, at::kCPU),
                                                     cluster->hub_.transport(/*counted=*/false),
                                                     job->peers, plan.spec().runtime.timeout);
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
  {
    const std::scoped_lock lock(mutex_);
    ranks_[rank.value()].dead = true;
  }
  hub_.kill(rank);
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
  for (const Rank& rank : ranks_) {
    RankStatus status = rank.job->recorder->status();
    const GlobalRank number = status.rank;
    rank.dead ? void(job.ended.insert(number)) : void(job.ranks.emplace(number, std::move(status)));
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
