#include "rankmesh/testing/run_ranks.h"

#include <charconv>
#include <mutex>
#include <random>
#include <thread>

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include "rankmesh/control/failure.h"
#include "rankmesh/control/log.h"
#include "rankmesh/groups/session.h"
#include "rankmesh/testing/cluster.h"
#include "rankmesh/topology/base/environment.h"
#include "rankmesh/topology/plan/recovery.h"

namespace rankmesh::detail {
namespace {

std::optional<std::uint32_t> seed_of(const RunOptions& options) {
  const std::optional<std::string> text = process_environment("RANKMESH_SEED");
  if (!text) return options.seed;
  std::uint32_t seed = 0;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), seed);
  if (error != std::errc() || end != text->data() + text->size())
    throw ArgumentError("RANKMESH_SEED must be a whole number below 2^32, not " + *text);
  return seed;
}

JobConfig config_of(Spec spec, const RunOptions& options) {
  constexpr int kMostThreads = 8192;
  spec.runtime.checks.mismatch = true;
  const auto hosts = static_cast<int>(options.hosts.size());
  const int spares = spec.runtime.spares.value_or(0);
  const Plan plan(
      spec, hosts > spares ? options.world_size.value_or(hosts - spares) : options.world_size);
  const int count = plan.process_count();
  if (count > kMostThreads)
    throw ArgumentError(fmt::format("run_ranks takes {} ranks at most, not {}; try a FakeRank",
                                    kMostThreads, count));
  if (hosts > 0 && hosts != count)
    throw ArgumentError(fmt::format("`hosts` has {} entries for {} ranks", hosts, count));
  for (const Fault& fault : options.faults) {
    if (fault.rank < 0 || fault.rank >= count)
      throw ArgumentError(fmt::format("a fault names rank {} in a world of {}", fault.rank, count));
  }
  if (!options.domains.empty() && std::ssize(options.domains) != hosts) {
    throw ArgumentError(fmt::format(
        "`domains` has {} entries, and `hosts` {}; give one domain for each entry of `hosts`",
        options.domains.size(), hosts));
  }
  const Placement sites =
      hosts > 0 ? Placement::from_hosts(options.hosts, options.domains) : planned_sites(plan);
  return {spec, packed_sites(plan, sites), RankAssignment::first(plan.world_size(), count)};
}

/// Runs before each of one rank's calls, to add a random delay and to inject the rank's faults.
class FaultInjector {
 public:
  FaultInjector(const std::shared_ptr<Cluster>& cluster, int process,
                std::optional<std::uint32_t> seed, const std::vector<Fault>& faults)
      : cluster_(cluster), process_(process) {
    std::seed_seq seeds{seed.value_or(0), static_cast<std::uint32_t>(process)};
    if (seed) random_.emplace(seeds);
    std::ranges::copy_if(faults, std::back_inserter(faults_),
                         [&](const Fault& fault) { return fault.rank == process; });
  }

  void delay() {
    constexpr int kLongestMicroseconds = 2000;
    std::unique_lock lock(mutex_);
    if (!random_) return;
    const std::chrono::microseconds pause((*random_)() % kLongestMicroseconds);
    lock.unlock();
    std::this_thread::sleep_for(pause);
  }

  void before_call(const GroupInfo& group, const Call& call) {
    if (is_stopped([&](const Fault& fault) {
          return (fault.group.empty() || fault.group == group.name) &&
                 (fault.operation.empty() || fault.operation == name_of(call.operation));
        }))
      throw AbortedError(group.context(call.operation) + kStopped);
  }

  void before_step(const std::string& step) {
    if (is_stopped([&](const Fault& fault) { return fault.operation == step; }))
      throw AbortedError(step + kStopped);
  }

  /// Throws if the rank has faults and none was triggered, because the test would then pass without
  /// testing anything.
  void check_triggered() const {
    if (faults_.empty() ||
        std::ranges::any_of(faults_, [](const Fault& fault) { return fault.occurrence == 0; }))
      return;
    throw ArgumentError(fmt::format(
        "the fault on rank {} never struck, because the rank made too few calls that match it",
        process_));
  }

 private:
  using Matches = std::function<bool(const Fault&)>;
  static constexpr const char* kStopped = ": an injected fault has stopped this rank";

  bool is_stopped(const Matches& matches) {
    delay();
    if (faults_.empty()) return false;
    const auto cluster = cluster_.lock();
    if (!cluster || cluster->is_out(process_)) return true;
    const std::optional<Fault::Kind> fault = due(matches);
    if (fault == Fault::Kind::kDie) cluster->kill(process_);
    if (fault == Fault::Kind::kStall) cluster->stall(process_);
    return fault.has_value();
  }

  std::optional<Fault::Kind> due(const Matches& matches) {
    const std::scoped_lock lock(mutex_);
    for (Fault& fault : faults_) {
      if (matches(fault) && --fault.occurrence == 0) return fault.kind;
    }
    return std::nullopt;
  }

  std::weak_ptr<Cluster> cluster_;
  int process_;
  std::mutex mutex_;
  std::optional<std::minstd_rand> random_;
  std::vector<Fault> faults_;
};

/// The body of one process's thread. `first_plan` is the plan of generation 0.
void run_process(Cluster& cluster, int process, const Plan& first_plan, const RankBody& body,
                 const std::string& note) {
  const std::shared_ptr<Membership>& membership = cluster.membership(process);
  const std::shared_ptr<Job>& job = cluster.job(process);
  std::shared_ptr<Session> session;
  std::string label = fmt::format("spare {}{}", process, note);
  try {
    const std::optional<RankAssignment> assignment = membership->wait_for_rank();
    cluster.adopt_thread();
    at::init_num_threads();
    if (assignment) {
      const Plan plan =
          assignment->dropped.empty() ? first_plan : membership->config.plan_of(*assignment);
      session = Session::enter(membership, *assignment, plan, at::kCPU, job);
      label = plan.describe(session->rank) + note;
      ProcessGroupCollection pgs(session);
      if (plan.spec().runtime.connect == RuntimeSpec::Connect::kEager && pgs.generation() == 0)
        pgs.connect();
      body(pgs, label);
      job->before_step("close");
      job->rpc->drain();
    }
  } catch (...) {
    if (!cluster.is_out(process)) {
      cluster.fail(std::make_exception_ptr(
          RankError(label + " threw: " + text_of_current_exception(),
                    session ? session->rank : GlobalRank(process), std::current_exception())));
    }
  }
  cluster.finish(process);
  cluster.wait_until_over();
  if (session) session->close(/*failure=*/true);
}

}  // namespace

int run_in_process(const Spec& spec, const RankBody& body, const RunOptions& options,
                   const std::function<bool()>& interrupted) {
  read_log_level();
  const JobConfig config = config_of(spec, options);
  const Plan plan = config.plan_of(config.first);
  const std::optional<std::uint32_t> seed = seed_of(options);
  const std::string note = seed ? fmt::format(" with seed {}", *seed) : "";
  const std::shared_ptr<Cluster> cluster = Cluster::make(config, plan);

  // Give each rank one intra-op thread, as torchrun does. The deadlock check would also mistake
  // idle worker threads for threads that may still make a call.
  const auto restore =
      c10::make_scope_exit([before = at::get_num_threads()] { at::set_num_threads(before); });
  at::set_num_threads(1);

  std::vector<std::shared_ptr<FaultInjector>> injectors;
  std::vector<std::jthread> threads;
  try {
    for (int process = 0; process < plan.process_count(); ++process) {
      const auto injector = injectors.emplace_back(
          std::make_shared<FaultInjector>(cluster, process, seed, options.faults));
      cluster->job(process)->hooks = {
          .before_call = std::bind_front(&FaultInjector::before_call, injector),
          .before_step = std::bind_front(&FaultInjector::before_step, injector)};
      threads.emplace_back([&, process, injector] {
        injector->delay();
        run_process(*cluster, process, plan, body, note);
      });
    }
  } catch (const std::system_error&) {
    cluster->fail(std::current_exception());
  }
  const std::exception_ptr failure = cluster->supervise(note, interrupted);
  threads.clear();
  if (failure) std::rethrow_exception(failure);
  for (const auto& injector : injectors) injector->check_triggered();
  return plan.world_size();
}

}  // namespace rankmesh::detail
