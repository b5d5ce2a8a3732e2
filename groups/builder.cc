#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <utility>

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/comm/backends/registry.h"
#include "rankmesh/control/descriptors.h"
#include "rankmesh/control/log.h"
#include "rankmesh/groups/bootstrap/device.h"
#include "rankmesh/groups/live_membership.h"
#include "rankmesh/groups/process_group_collection.h"
#include "rankmesh/groups/session.h"
#include "rankmesh/groups/status/summary.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh {

struct ProcessGroupCollection::Builder::GivenStore {
  c10::intrusive_ptr<c10d::Store> store;
  int rank;
  int world_size;
};

namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

Launch launch_without_launcher(const Spec& spec) {
  const int needed = Plan(spec).process_count();
  if (needed == 1) return {};
  const std::string file =
      spec.where("").file == SourceLocation().file ? "SPEC" : spec.where("").file;
  throw SetupError(fmt::format(
      "the spec needs {0} ranks, but no launcher started this process (WORLD_SIZE is not set). "
      "Start it with\n"
      "  rankmesh run {1} -- PROGRAM\nor\n  torchrun --no-python --nproc-per-node {0} PROGRAM",
      needed, file));
}

void add_checks_from_environment(RuntimeSpec::Checks& checks) {
  std::string words = normalize(process_environment("RANKMESH_CHECKS").value_or(""));
  std::ranges::replace(words, ',', ' ');
  std::istringstream in(words);
  for (std::string word; in >> word;) {
    if (word != "mismatch" && word != "nan")
      throw SetupError(fmt::format("RANKMESH_CHECKS holds {}; {}", quote(word),
                                   suggest(word, {"mismatch", "nan"})));
    (word == "nan" ? checks.nan : checks.mismatch) = true;
  }
}

/// The plan would refuse it too, but could not say where the job's size came from.
int world_size_of(const Spec& spec, const Launch& launch) {
  const int spares = spec.runtime.spares.value_or(0);
  const int world_size = launch.world_size - spares;
  if (world_size < 1) {
    throw SpecError(spec.where("runtime.spares"),
                    fmt::format("the job has {} processes, which leaves no rank beside {} spare(s)",
                                launch.world_size, spares),
                    "start one for each rank and one for each spare");
  }
  if (launch.source.empty() || spec.world_size.value_or(world_size) == world_size)
    return world_size;
  throw SpecError(
      spec.where("world_size"),
      fmt::format("the spec has world_size {} (given){}, but the job has {} ranks by {}",
                  *spec.world_size, spares > 0 ? fmt::format(" and {} spare(s)", spares) : "",
                  launch.world_size, launch.source),
      fmt::format("start {} ranks, or leave world_size out", *spec.world_size + spares));
}

/// What a process has before it meets the others.
struct BuildContext {
  Plan plan;  ///< which does not know yet where the ranks are
  JobBackends backends;
  bool for_framework;
  std::function<at::Device(int local_rank)> choose_device;
  std::function<RankReport()> own_report;
  std::shared_ptr<Job> job;

  [[nodiscard]] std::shared_ptr<Layout> layout_of(const Plan& placed, GlobalRank rank,
                                                  int generation = 0) const {
    auto layout = std::make_shared<Layout>(placed.world_size(),
                                           for_framework ? std::nullopt : std::optional(placed));
    if (!for_framework && generation == 0) adopt(*layout, placed, rank);
    return layout;
  }
};

std::shared_ptr<Session> start_alone(const BuildContext& context) {
  const GlobalRank rank(0);
  const Plan plan(context.plan.spec(), Placement::blocks(1, 1));
  const auto layout = context.layout_of(plan, rank);
  const at::Device device = context.choose_device(0);
  Job& job = *context.job;
  job.start_rpc(rank, device);
  job.enter(context.backends.start(job, {.world = whole_job(layout, rank, device),
                                         .timeout = plan.spec().runtime.timeout,
                                         .watchdog = job.watchdog,
                                         .launcher_ranks = Ranks::range(0, 1)}));
  auto session = std::make_shared<Session>(plan, rank, device, context.job, layout);
  session->status = [report = context.own_report, layout] {
    return summarise_alone(report(), layout->plan());
  };
  return session;
}

/// Null on a spare that was never needed.
std::shared_ptr<Session> start_among_peers(const BuildContext& context, JoinedJob joined) {
  const auto membership = std::make_shared<LiveMembership>(
      std::move(joined), context.plan, context.job, context.backends, context.own_report);
  auto abandon = c10::make_scope_exit([&] { membership->abandon(); });
  const JobConfig& config = membership->config;
  const int process = membership->acceptor.process;
  Plan plan = config.plan_of(config.first);
  const at::Device device =
      context.choose_device(config.sites.nodes.value().local_rank(GlobalRank(process)));

  const std::optional<RankAssignment> assignment = membership->wait_for_rank();
  if (!assignment) return nullptr;
  if (!assignment->dropped.empty()) plan = config.plan_of(*assignment);
  const GlobalRank rank = assignment->rank_of(process).value();
  context.job->start_rpc(rank, device);
  auto session = Session::enter(membership, *assignment, plan, device, context.job,
                                context.layout_of(plan, rank, assignment->generation));
  abandon.release();
  return session;
}

}  // namespace

ProcessGroupCollection::Builder& ProcessGroupCollection::Builder::store(
    const c10::intrusive_ptr<c10d::Store>& store, int rank, int world_size) {
  if (!store) throw ArgumentError("the store is null");
  if (rank < 0 || rank >= world_size)
    throw ArgumentError(fmt::format("there is no rank {} in a world of {}", rank, world_size));
  store_ = std::make_shared<GivenStore>(GivenStore{store, rank, world_size});
  return *this;
}

ProcessGroupCollection::Builder& ProcessGroupCollection::Builder::device(at::Device device) {
  device_ = device;
  return *this;
}

ProcessGroupCollection::Builder& ProcessGroupCollection::Builder::host(std::string name) {
  host_ = std::move(name);
  return *this;
}

ProcessGroupCollection ProcessGroupCollection::Builder::build() const {
  if (std::optional<ProcessGroupCollection> built = try_build()) return *std::move(built);
  if (!store_) std::exit(EXIT_SUCCESS);  // NOLINT(concurrency-mt-unsafe): its threads have ended
  throw ExcludedError("the job has ended without needing this spare; see Builder::try_build");
}

std::optional<ProcessGroupCollection> ProcessGroupCollection::Builder::try_build() const {
  read_log_level();
  std::optional<Launch> launch =
      join_target_ ? join_target_->launch
      : store_     ? Launch{.rank = store_->rank, .world_size = store_->world_size}
                   : read_launcher();
  if (!launch) launch = launch_without_launcher(spec_);

  // Whatever is wrong on this rank alone is found before it waits for the others.
  Spec spec = spec_;
  add_checks_from_environment(spec.runtime.checks);
  JobBackends backends{cpu_backend_of(spec)};
  const at::DeviceType device_type = resolve_device(spec, device_, foreign_ != nullptr);
  if (foreign_ || device_type != at::kCPU)
    backends.main = foreign_ ? *foreign_ : find_backend("nccl");
  if (for_framework_ && spec.runtime.spares > 0) {
    throw SpecError(spec.where("runtime.spares"),
                    "a framework that lays the ranks out itself would count the spares among them",
                    "leave spares out");
  }
  const Site site{host_.value_or(own_host()), own_domain(device_type == at::kCUDA)};
  const auto job = std::make_shared<Job>();
  const BuildContext context{.plan = Plan(spec, world_size_of(spec, *launch)),
                             .backends = std::move(backends),
                             .for_framework = for_framework_,
                             .choose_device =
                                 [&](int local_rank) {
                                   return choose_device(device_type, device_,
                                                        launch->local_rank.value_or(local_rank));
                                 },
                             .own_report =
                                 [recorder = job->recorder, host = site.host,
                                  read_stack = read_stack_ ? read_stack_ : native_stack_reader()] {
                                   return report_of(*recorder, read_stack, host);
                                 },
                             .job = job};

  raise_descriptor_limit();
  const auto join = [&] {
    return join_job(context.plan, *launch, site, store_ ? store_->store : nullptr,
                    join_target_.get());
  };
  const auto session =
      launch->world_size > 1 ? start_among_peers(context, join()) : start_alone(context);
  if (!session) return std::nullopt;
  ProcessGroupCollection collection(session);
  // A spare's peers connect on first use.
  if (spec.runtime.connect == RuntimeSpec::Connect::kEager && collection.generation() == 0)
    collection.connect();
  return collection;
}

}  // namespace rankmesh
