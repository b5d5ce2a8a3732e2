#include <algorithm>
#include <sstream>
#include <utility>

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/control/descriptors.h"
#include "rankmesh/groups/bootstrap/device.h"
#include "rankmesh/groups/control_plane.h"
#include "rankmesh/groups/process_group_collection.h"
#include "rankmesh/groups/session.h"
#include "rankmesh/groups/status/summary.h"
#include "rankmesh/groups/status/trace_folder.h"
#include "rankmesh/topology/spec/spelling.h"

namespace rankmesh {

struct ProcessGroupCollection::Builder::GivenStore {
  c10::intrusive_ptr<c10d::Store> store;
  int rank;
  int world_size;
};

namespace {

using namespace detail;  // NOLINT(google-build-using-namespace)

Launch launch_without_launcher(const Spec& spec) {
  const int needed = Plan(spec).world_size();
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
void check_world_size(const Spec& spec, const Launch& launch) {
  if (launch.source.empty() || spec.world_size.value_or(launch.world_size) == launch.world_size)
    return;
  throw SpecError(spec.where("world_size"),
                  fmt::format("the spec has world_size {} (given), but the job has {} ranks by {}",
                              *spec.world_size, launch.world_size, launch.source),
                  fmt::format("start {} ranks, or leave world_size out", *spec.world_size));
}

/// A `main` backend on the CPU carries the groups there, but not their shadows.
void start_backends(Job& job, const Backend& cpu, const std::optional<Backend>& main,
                    const BackendContext& context) {
  if (context.directory) job.cpu = cpu.transport(context);
  if (context.directory && cpu.largest_tag) job.largest_cpu_tag = cpu.largest_tag();
  if (!main) return;
  if (!context.world.device.is_cpu()) return void(job.device = main->transport(context));
  job.cpu = [shadows = job.cpu, groups = main->transport(context)](const CommunicatorSpec& spec) {
    return (spec.members.is_shadow ? shadows : groups)(spec);
  };
}

/// What every rank does once some rank has failed. Empty if there is nothing to do.
std::function<void()> dumps_on_failure(const std::optional<Backend>& backend,
                                       const GroupInfo& world,
                                       const std::shared_ptr<Recorder>& recorder) {
  const auto folder = process_environment("RANKMESH_TRACE_DIR");
  const auto backends_own = backend ? backend->on_failure : nullptr;
  if (!folder && !backends_own) return {};
  return [=] {
    if (folder) dump_into(*folder, GlobalRank(world.rank), *recorder);
    if (backends_own) backends_own(world);
  };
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
  std::optional<Launch> launch =
      venue_   ? venue_->launch
      : store_ ? Launch{.rank = store_->rank, .world_size = store_->world_size}
               : read_launcher();
  if (!launch) launch = launch_without_launcher(spec_);

  // Whatever is wrong on this rank alone is found before it waits for the others.
  Spec spec = spec_;
  add_checks_from_environment(spec.runtime.checks);
  const Backend cpu_backend = cpu_backend_of(spec);
  const at::DeviceType device_type = resolve_device(spec, device_, foreign_ != nullptr);
  std::optional<Backend> main_backend;
  if (foreign_ || device_type != at::kCPU)
    main_backend = foreign_ ? *foreign_ : find_backend("nccl");
  check_world_size(spec, *launch);
  Plan plan(spec, launch->world_size);

  raise_descriptor_limit();
  const auto job = std::make_shared<Job>();
  BackendContext context{.timeout = spec.runtime.timeout, .watchdog = job->watchdog};
  const auto layout = std::make_shared<Layout>(launch->world_size,
                                               for_framework_ ? std::nullopt : std::optional(plan));
  Placement placement = Placement::blocks(1, 1);
  std::shared_ptr<ControlPlane> control;
  GlobalRank rank(0);
  const Site site{host_.value_or(own_host()), own_domain(device_type == at::kCUDA)};
  const auto own_report = [recorder = job->recorder, host = site.host,
                           read_stack = read_stack_ ? read_stack_ : native_stack_reader()] {
    return report_of(*recorder, read_stack, host);
  };
  if (launch->world_size > 1) {
    const JoinedJob joined = venue_
                                 ? join_job(plan, *venue_, site)
                                 : join_job(plan, *launch, site, store_ ? store_->store : nullptr);
    job->peers = control =
        std::make_shared<ControlPlane>(joined, layout, job->recorder, spec.runtime, own_report);
    job->store = joined.keys.under("user");
    placement = joined.placement;
    rank = GlobalRank(joined.endpoint->rank());
    context.addresses = &joined.endpoint->addresses();
    context.directory = {control->roll_call, joined.keys};
  }
  auto leave_on_failure = c10::make_scope_exit([&] {
    if (!control) return;
    control->start({});
    control->leave(/*failure=*/true);
  });

  plan = Plan(spec, placement);
  if (!for_framework_) adopt(*layout, plan, rank);
  const at::Device device = choose_device(
      device_type, device_, launch->local_rank.value_or(placement.nodes.value().local_rank(rank)));
  context.world = whole_job(layout, rank, device);
  context.launcher_ranks = placement.launcher_ranks.value_or(context.world.ranks);
  start_backends(*job, cpu_backend, main_backend, context);
  job->rpc =
      control ? RpcAgent::on(control->endpoint, device) : std::make_shared<RpcAgent>(rank, device);
  leave_on_failure.release();
  // Dumps are named by rank, so those of joined jobs would replace each job's own.
  if (control)
    control->start(venue_ ? nullptr : dumps_on_failure(main_backend, context.world, job->recorder));

  ProcessGroupCollection collection(
      std::make_shared<Session>(std::move(plan), rank, device, job, layout));
  collection.session().status = [=] {
    return control ? control->status() : summarise_alone(own_report(), layout->plan());
  };
  if (spec.runtime.connect == RuntimeSpec::Connect::kEager) collection.connect();
  return collection;
}

}  // namespace rankmesh
