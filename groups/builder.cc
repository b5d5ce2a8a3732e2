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
#include "rankmesh/groups/status/announcement.h"
#include "rankmesh/groups/status/summary.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh {
namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

/// Returns what the launcher says of this process. Only a job of one process can do without one.
Launch launch_from_environment(const Spec& spec) {
  if (const std::optional<Launch> launch = read_launcher()) return *launch;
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

/// Returns the way to join this process's own job. A null `store` stands for the launcher's.
JoinMethod join_own_job(const Launch& launch, const c10::intrusive_ptr<c10d::Store>& store) {
  const auto join = [=](const Plan& plan, const Site& site) {
    return join_job(plan, launch, site, store);
  };
  return {launch, join};
}

void add_checks_from_environment(RuntimeSpec::Checks& checks) {
  std::string words = normalize(process_environment("RANKMESH_CHECKS").value_or(""));
  std::ranges::replace(words, ',', ' ');
  std::istringstream in(words);
  for (std::string word; in >> word;) {
    if (word != "mismatch" && word != "nan")
      throw SetupError(fmt::format("RANKMESH_CHECKS holds {}; {}", quote(word),
                                   suggest(word, {"mismatch", "nan"})));
    if (word == "mismatch") checks.mismatch = true;
    if (word == "nan") checks.nan = true;
  }
}

bool environment_allows_ipc() {
  const std::string value = process_environment("RANKMESH_IPC").value_or("");
  if (!value.empty() && value != "0" && value != "1")
    throw SetupError(fmt::format("RANKMESH_IPC is {}, and must be 0 or 1", quote(value)));
  return value != "0";
}

/// Returns the number of processes that are not spares, and throws SpecError if the spec gives
/// another world size. Plan would throw too, but could not say where the job's size came from.
int world_size_of(const Spec& spec, const Launch& launch) {
  const int spares = spec.runtime.spares.value_or(0);
  const int world_size = launch.world_size - spares;
  if (world_size < 1) {
    throw SpecError(
        spec.where("runtime.spares"),
        fmt::format("the job has {} processes, which leaves no rank once {} spare(s) are set aside",
                    launch.world_size, spares),
        "start one process for each rank and one for each spare");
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

/// Everything that a process prepares before the rendezvous.
struct BuildContext {
  Plan plan;  ///< It does not yet know which hosts the ranks are on.
  JobBackends backends;
  bool for_framework;
  std::function<at::Device(int local_rank)> choose_device;
  std::function<RankReport()> own_report;
  std::shared_ptr<Job> job;
  std::string host;

  [[nodiscard]] std::shared_ptr<JobLayout> layout_of(const Plan& placed, GlobalRank rank,
                                                     int generation = 0) const {
    auto layout = std::make_shared<JobLayout>(placed.world_size(),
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
  job.enter(context.backends.start(job, {.world = world_info(layout, rank, device),
                                         .timeout = plan.spec().runtime.timeout,
                                         .watchdog = job.watchdog,
                                         .launcher_ranks = Ranks::range(0, 1)}));
  auto session = std::make_shared<Session>(plan, rank, device, context.job, layout);
  session->status = [report = context.own_report, layout] {
    return summarise_alone(report(), layout->plan());
  };
  return session;
}

/// Returns null on a spare that was never needed.
std::shared_ptr<Session> start_among_peers(const BuildContext& context, JoinedJob joined) {
  const Address store{joined.store.route_to, joined.store.port};
  const bool is_joint = joined.is_joint;
  const auto membership =
      std::make_shared<LiveMembership>(std::move(joined), context.plan, context.job,
                                       context.backends, context.own_report, context.host);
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
  session->status = std::bind_front(&LiveMembership::status, membership);
  abandon.release();
  if (!is_joint && config.sites.launcher_rank(GlobalRank(process)) == 0)
    announce(store, /*is_joint=*/false);
  return session;
}

}  // namespace

ProcessGroupCollection::Builder& ProcessGroupCollection::Builder::store(
    const c10::intrusive_ptr<c10d::Store>& store, int rank, int world_size) {
  if (!store) throw ArgumentError("the store is null");
  if (rank < 0 || rank >= world_size)
    throw ArgumentError(fmt::format("there is no rank {} in a world of {}", rank, world_size));
  return join_method(
      std::make_shared<JoinMethod>(join_own_job({.rank = rank, .world_size = world_size}, store)));
}

ProcessGroupCollection ProcessGroupCollection::Builder::build() const {
  if (std::optional<ProcessGroupCollection> built = try_build()) return *std::move(built);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the spare's threads have ended
  if (!join_method_) std::exit(EXIT_SUCCESS);
  throw ExcludedError(
      "the job has ended without needing this spare; use Builder::try_build() to get an empty "
      "result instead of this error");
}

std::optional<ProcessGroupCollection> ProcessGroupCollection::Builder::try_build() const {
  read_log_level();
  const JoinMethod method =
      join_method_ ? *join_method_ : join_own_job(launch_from_environment(spec_), nullptr);

  // Check everything that can be checked locally before waiting for the other ranks.
  Spec spec = spec_;
  add_checks_from_environment(spec.runtime.checks);
  spec.runtime.ipc &= environment_allows_ipc();
  JobBackends backends{cpu_backend_of(spec)};
  const at::DeviceType device_type = resolve_device(spec, device_, backend_ != nullptr);
  if (backend_ || device_type != at::kCPU)
    backends.main = backend_ ? *backend_ : find_backend("nccl");
  if (for_framework_ && spec.runtime.spares > 0) {
    throw SpecError(spec.where("runtime.spares"),
                    "spares cannot be used with a framework that lays out the ranks itself, "
                    "because it would count them as ranks",
                    "leave spares out");
  }
  const Site site{host_.value_or(own_host()), own_domain(device_type == at::kCUDA)};
  const auto job = std::make_shared<Job>();
  const auto own_device = [&](int local_rank) {
    return choose_device(device_type, device_, method.launch.local_rank.value_or(local_rank));
  };
  // The job owns its control plane, which owns this function and stops before the job ends.
  const auto own_report = [job = job.get(), host = site.host,
                           read_stack = read_stack_ ? read_stack_ : native_stack_reader()] {
    return report_of(*job->recorder, job->rpc ? &job->rpc->server() : nullptr, read_stack, host);
  };
  const BuildContext context{.plan = Plan(spec, world_size_of(spec, method.launch)),
                             .backends = std::move(backends),
                             .for_framework = for_framework_,
                             .choose_device = own_device,
                             .own_report = own_report,
                             .job = job,
                             .host = site.host};

  raise_descriptor_limit();
  const auto session = method.launch.world_size > 1
                           ? start_among_peers(context, method.join(context.plan, site))
                           : start_alone(context);
  if (!session) return std::nullopt;
  ProcessGroupCollection collection(session);
  // A spare cannot connect eagerly, because after a regroup its peers connect on first use.
  if (spec.runtime.connect == RuntimeSpec::Connect::kEager && collection.generation() == 0)
    collection.connect();
  return collection;
}

}  // namespace rankmesh
