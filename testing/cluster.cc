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

#include "rankmesh/testing/run_ranks.h"

namespace rankmesh::detail {
namespace {

/// Counts this process's threads that have this name. A new thread inherits its creator's name, so
/// the count includes the threads that ranks have started.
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

class Cluster::InProcessPeers final : public Peers {
 public:
  InProcessPeers(std::weak_ptr<Cluster> cluster, int generation, GlobalRank self, int process)
      : cluster_(std::move(cluster)), generation_(generation), self_(self), process_(process) {}

  Verdict investigate(std::int64_t call) override {
    const auto cluster = cluster_.lock();
    if (!cluster) return {};
    const std::scoped_lock lock(cluster->mutex_);
    GenerationState& state = cluster->generations_.at(generation_);
    // Waits that were timed out together share one analysis, which was made before any of them
    // ended.
    if (!state.verdicts[self_].contains(call) && !cluster->over_)
      return cluster->analyse_now(state)[self_][call];
    return state.verdicts[self_][call];
  }

  void begin_closing() override {
    if (const auto cluster = cluster_.lock()) cluster->finish(process_);
  }

  void wait_until_all_close(const Deadline& deadline) override {
    if (const auto cluster = cluster_.lock()) cluster->wait_until_over(deadline);
  }

 private:
  std::weak_ptr<Cluster> cluster_;
  int generation_;
  GlobalRank self_;
  int process_;
};

class Cluster::InProcessMembership final : public Membership {
 public:
  InProcessMembership(std::weak_ptr<Cluster> cluster, const JobConfig& config, int process)
      : Membership(config, process), cluster_(std::move(cluster)) {}

  Generation enter(const RankAssignment& assignment, const std::shared_ptr<const JobLayout>& layout,
                   at::Device /*device*/) override {
    const std::shared_ptr<Cluster> cluster = running(cluster_);
    const Ranks processes = cluster->open_generation(assignment, *layout);
    const int self = acceptor.process;
    const GlobalRank rank(processes.index_of(GlobalRank(self)).value());
    cluster->job(self)->rpc->redial(
        rank, [=, weak = cluster_](GlobalRank peer, const auto&... how) {
          return running(weak)->dial(self, processes[peer.value()].value(), how...);
        });
    return {.cpu = cluster->backend_.factory(processes),
            .peers = std::make_shared<InProcessPeers>(cluster_, assignment.generation, rank, self)};
  }

 private:
  static std::shared_ptr<Cluster> running(const std::weak_ptr<Cluster>& cluster) {
    if (auto alive = cluster.lock()) return alive;
    throw PeerError("run_ranks has ended");
  }

  PaxosNetwork network() override {
    constexpr Duration kPatience(40);
    const std::shared_ptr<Cluster> cluster = running(cluster_);
    return {.ask = std::bind_front(&Cluster::ask, cluster),
            .silence_limit = kPatience,
            .silence_is_final = true,
            .ask_who_ended = [cluster](const std::set<int>& /*witnesses*/) {
              return cluster->dead_vote_records();
            }};
  }

  std::weak_ptr<Cluster> cluster_;
};

std::shared_ptr<Cluster> Cluster::make(const JobConfig& config, const Plan& plan) {
  const auto cluster = std::make_shared<Cluster>(plan);
  for (int process = 0; process < plan.process_count(); ++process) {
    const auto job = std::make_shared<Job>();
    job->start_rpc(GlobalRank(process), at::kCPU);
    cluster->processes_.push_back(
        {job, std::make_shared<InProcessMembership>(cluster, config, process)});
  }
  return cluster;
}

Cluster::Cluster(const Plan& plan)
    : backend_(plan.process_count()),
      thread_name_(fmt::format("ranks-{}", syscall(SYS_gettid))),
      generations_{{0, {plan, Ranks::range(0, plan.world_size())}}} {}

void Cluster::adopt_thread() const {
  pthread_setname_np(pthread_self(), thread_name_.c_str());
}

void Cluster::finish(int process) {
  job(process)->recorder->note_closing(/*after_failure=*/false);
  membership(process)->acceptor.leave();
  const std::scoped_lock lock(mutex_);
  if (!std::exchange(processes_[process].finished, true) && ++finished_ == std::ssize(processes_))
    changed_.notify_all();
}

void Cluster::kill(int process) {
  std::unique_lock lock(mutex_);
  processes_[process].dead = true;
  const auto connections = std::exchange(processes_[process].on_death, {});
  lock.unlock();
  backend_.kill(process);
  for (const RpcAgent::Lost& lost : connections) lost("a process has ended");
}

Ranks Cluster::open_generation(const RankAssignment& assignment, const JobLayout& layout) {
  const std::scoped_lock lock(mutex_);
  if (!generations_.contains(assignment.generation))
    generations_.emplace(assignment.generation,
                         GenerationState{layout.plan().value(), Ranks(assignment.processes())});
  return generations_.at(assignment.generation).processes;
}

VoteTally Cluster::ask(const std::set<int>& processes, const PaxosMessage& message) {
  VoteTally tally;
  for (const int process : processes) {
    const Process& asked = processes_[process];
    std::unique_lock lock(mutex_);
    if (asked.dead || asked.stalled) {
      tally.absent[process] = asked.dead ? PeerState::kEnded : PeerState::kSilent;
    } else {
      lock.unlock();
      tally.votes[process] = asked.membership->acceptor.answer(message);
    }
  }
  return tally;
}

std::map<int, VoteRecord> Cluster::dead_vote_records() {
  const std::scoped_lock lock(mutex_);
  std::map<int, VoteRecord> records;
  for (int process = 0; process < std::ssize(processes_); ++process) {
    if (processes_[process].dead) records[process] = membership(process)->acceptor.record();
  }
  return records;
}

RpcAgent::Send Cluster::dial(int caller, int peer, const RpcAgent::Send& answered,
                             const RpcAgent::Lost& lost) {
  const std::scoped_lock lock(mutex_);
  if (processes_[peer].dead) throw PeerError("its process has ended");
  for (const int end : {caller, peer}) processes_[end].on_death.push_back(lost);
  return job(peer)->rpc->connect_in_process(answered);
}

void Cluster::stall(int process) {
  std::unique_lock lock(mutex_);
  processes_[process].stalled = true;
  ++stalled_threads_;
  ended_.wait(lock, [&] { return over_; });
}

bool Cluster::is_out(int process) {
  const std::scoped_lock lock(mutex_);
  return processes_[process].dead || processes_[process].stalled;
}

void Cluster::fail(const std::exception_ptr& failure) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = failure;
  changed_.notify_all();
}

void Cluster::wait_until_over(const Deadline& deadline) {
  std::unique_lock lock(mutex_);
  ended_.wait_until(lock, deadline.at(), [&] { return over_; });
}

std::exception_ptr Cluster::supervise(const std::string& note,
                                      const std::function<bool()>& interrupted) {
  constexpr Duration kPeriod(5);
  std::unique_lock lock(mutex_);
  while (!failure_) {
    const bool idle = std::ranges::all_of(processes_, [](const Process& each) {
      const Recorder::Activity activity = each.job->recorder->activity();
      return (each.finished || each.stalled) && activity.busy_streams == activity.standing_receives;
    });
    if (idle) break;
    if (is_stuck()) {
      GenerationState& state = generations_.rbegin()->second;
      state.verdicts = analyse_now(state);
      const bool has_stalled = std::ranges::any_of(
          state.processes, [&](GlobalRank process) { return processes_[process.value()].stalled; });
      if (has_stalled) {
        backend_.expire_waits();
      } else {
        failure_ = deadlock(state, note);
      }
    }
    if (!failure_) changed_.wait_for(lock, kPeriod);
    lock.unlock();
    if (interrupted && interrupted())
      fail(std::make_exception_ptr(AbortedError("the run was interrupted")));
    lock.lock();
  }
  over_ = true;
  ended_.notify_all();
  backend_.shut_down();
  for (const Process& each : processes_) each.membership->acceptor.leave();
  return failure_;
}

// The ranks are stuck if every call in flight waits in the backend or is queued behind one that
// does, and every thread of the ranks is blocked or done. An open remote call never counts as
// waiting, because its function may still be running.
bool Cluster::is_stuck() const {
  bool stuck = false;
  backend_.inspect_waiters([&](const std::vector<int>& waiters) {
    int blocked_threads = finished_ + stalled_threads_;
    for (int i = 0; i < std::ssize(processes_); ++i) {
      const Process& each = processes_[i];
      const auto [busy_streams, standing_receives, waiting_threads] =
          each.job->recorder->activity();
      const bool is_rank = generations_.rbegin()->second.processes.contains(GlobalRank(i));
      const bool is_working = is_rank && waiting_threads == 0 && !each.finished && !each.stalled;
      if (busy_streams != waiters[i] || is_working) return;
      blocked_threads += waiting_threads;
    }
    stuck = std::ranges::max(waiters) > 0 && threads_named(thread_name_) == blocked_threads;
  });
  return stuck;
}

Verdicts Cluster::analyse_now(const GenerationState& state) const {
  JobStatus job;
  for (const GlobalRank rank : Ranks::range(0, state.processes.size())) {
    const Process& each = processes_[state.processes[rank.value()].value()];
    if (each.dead) {
      job.dead.insert(rank);
    } else {
      job.ranks.emplace(rank, each.job->recorder->status());
    }
  }
  return analyse(job, [&](GlobalRank rank) { return state.plan.describe(rank); });
}

std::exception_ptr Cluster::deadlock(const GenerationState& state, const std::string& note) {
  constexpr std::size_t kMostShown = 4;
  std::string message = "no rank can go on" + note;
  std::optional<Verdict> first;
  std::set<std::string> findings;
  for (const auto& [rank, calls] : state.verdicts) {
    for (const auto& [call, verdict] : calls) {
      if (!first) first = verdict;
      if (findings.size() < kMostShown && findings.insert(verdict.finding).second)
        message += fmt::format("\n  on {}: {}", state.plan.describe(rank), verdict.text);
    }
  }
  return std::make_exception_ptr(DeadlockError(message, first.value_or(Verdict())));
}

}  // namespace rankmesh::detail
