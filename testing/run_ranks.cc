#include "rankmesh/testing/run_ranks.h"

#include <charconv>
#include <mutex>
#include <random>
#include <thread>

#include <ATen/Parallel.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include "rankmesh/control/failure.h"
#include "rankmesh/groups/session.h"
#include "rankmesh/testing/cluster.h"
#include "rankmesh/topology/spec/environment.h"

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

Plan placed_plan(Spec spec, const RunOptions& options) {
  constexpr int kMostThreads = 8192;
  spec.runtime.checks.mismatch = true;
  const auto hosts = static_cast<int>(options.hosts.size());
  const Plan plan(spec, hosts > 0 ? options.world_size.value_or(hosts) : options.world_size);
  const int world = plan.world_size();
  if (world > kMostThreads)
    throw ArgumentError(fmt::format("run_ranks takes {} ranks at most, not {}; try a FakeRank",
                                    kMostThreads, world));
  if (hosts > 0 && hosts != world)
    throw ArgumentError(fmt::format("`hosts` has {} entries for {} ranks", hosts, world));
  for (const Fault& fault : options.faults) {
    if (fault.rank < 0 || fault.rank >= world)
      throw ArgumentError(fmt::format("a fault names rank {} in a world of {}", fault.rank, world));
  }
  if (!options.domains.empty() && std::ssize(options.domains) != hosts) {
    throw ArgumentError(
        fmt::format("`domains` has {} entries, and `hosts` {}", options.domains.size(), hosts));
  }
  return {spec, hosts > 0 ? plan.pack(Placement::from_hosts(options.hosts, options.domains))
                          : plan.placement().completed(world)};
}

/// What is done to one rank before each of its calls: a random delay, and its faults.
class Interference {
 public:
  Interference(const std::shared_ptr<Cluster>& cluster, GlobalRank rank,
               std::optional<std::uint32_t> seed, const std::vector<Fault>& faults)
      : cluster_(cluster), rank_(rank) {
    std::seed_seq seeds{seed.value_or(0), static_cast<std::uint32_t>(rank.value())};
    if (seed) random_.emplace(seeds);
    std::ranges::copy_if(faults, std::back_inserter(faults_),
                         [&](const Fault& fault) { return fault.rank == rank.value(); });
  }

  void delay() {
    constexpr int kLongestMicroseconds = 2000;
    std::unique_lock lock(mutex_);
    if (!random_) return;
    const std::chrono::microseconds pause((*random_)() % kLongestMicroseconds);
    lock.unlock();
    std::this_thread::sleep_for(pause);
  }

  void before(const GroupInfo& group, const Call& call) {
    delay();
    if (faults_.empty()) return;
    const auto cluster = cluster_.lock();
    if (cluster && !cluster->is_out(rank_)) {
      const std::optional<Fault::Kind> fault = due(group, call);
      if (!fault) return;
      fault == Fault::Kind::kDie ? cluster->kill(rank_) : cluster->stall(rank_);
    }
    throw AbortedError(group.context(call.operation) + ": an injected fault has stopped this rank");
  }

  /// A test whose fault never struck would pass without testing anything.
  void check_struck() const {
    if (faults_.empty() ||
        std::ranges::any_of(faults_, [](const Fault& fault) { return fault.occurrence == 0; }))
      return;
    throw ArgumentError(fmt::format("the fault on rank {} never struck: it made too few such calls",
                                    rank_.value()));
  }

 private:
  std::optional<Fault::Kind> due(const GroupInfo& group, const Call& call) {
    const std::scoped_lock lock(mutex_);
    for (Fault& fault : faults_) {
      if ((fault.group.empty() || fault.group == group.name) &&
          (fault.operation.empty() || fault.operation == name_of(call.operation)) &&
          --fault.occurrence == 0)
        return fault.kind;
    }
    return std::nullopt;
  }

  std::weak_ptr<Cluster> cluster_;
  GlobalRank rank_;
  std::mutex mutex_;
  std::optional<std::minstd_rand> random_;
  std::vector<Fault> faults_;
};

void be_rank(Cluster& cluster, const Plan& plan, GlobalRank rank, const RankBody& body,
             const std::string& label) {
  cluster.adopt_thread();
  at::init_num_threads();
  const auto session = std::make_shared<Session>(plan, rank, at::kCPU, cluster.job(rank));
  try {
    ProcessGroupCollection pgs(session);
    if (plan.spec().runtime.connect == RuntimeSpec::Connect::kEager) pgs.connect();
    body(pgs, label);
    cluster.job(rank)->rpc->drain();
  } catch (...) {
    if (!cluster.is_out(rank)) {
      cluster.fail(std::make_exception_ptr(RankError(
          label + " threw: " + text_of_current_exception(), rank, std::current_exception())));
    }
  }
  cluster.finish(rank);
  cluster.wait_until_over();
  session->close(/*failure=*/true);
}

}  // namespace

void run_in_process(const Spec& spec, const RankBody& body, const RunOptions& options,
                    const std::function<bool()>& interrupted) {
  const Plan plan = placed_plan(spec, options);
  const std::optional<std::uint32_t> seed = seed_of(options);
  const std::string note = seed ? fmt::format(" with seed {}", *seed) : "";
  const std::shared_ptr<Cluster> cluster = Cluster::make(plan);

  // As under torchrun. Idle workers would also pass for threads that may yet make a call.
  const auto restore =
      c10::make_scope_exit([before = at::get_num_threads()] { at::set_num_threads(before); });
  at::set_num_threads(1);

  std::vector<std::shared_ptr<Interference>> interferences;
  std::vector<std::jthread> threads;
  try {
    for (const GlobalRank rank : Ranks::range(0, plan.world_size())) {
      const auto interference = interferences.emplace_back(
          std::make_shared<Interference>(cluster, rank, seed, options.faults));
      cluster->job(rank)->hooks.before_call = std::bind_front(&Interference::before, interference);
      threads.emplace_back([&, rank, interference] {
        interference->delay();
        be_rank(*cluster, plan, rank, body, plan.describe(rank) + note);
      });
    }
  } catch (const std::system_error&) {
    cluster->fail(std::current_exception());
  }
  const std::exception_ptr failure = cluster->supervise(note, interrupted);
  threads.clear();
  if (failure) std::rethrow_exception(failure);
  for (const auto& interference : interferences) interference->check_struck();
}

}  // namespace rankmesh::detail
