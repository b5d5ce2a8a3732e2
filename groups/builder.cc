#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/comm/backends/nccl.h"
#include "rankmesh/groups/control_plane.h"
#include "rankmesh/groups/device.h"
#include "rankmesh/groups/job_store.h"
#include "rankmesh/groups/launcher.h"
#include "rankmesh/groups/live_session.h"
#include "rankmesh/groups/network.h"
#include "rankmesh/groups/process_group_collection.h"
#include "rankmesh/groups/rendezvous.h"
#include "rankmesh/groups/transports.h"
#include "rankmesh/topology/spelling.h"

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

std::optional<std::string> chosen_address(const RuntimeSpec& runtime) {
  std::optional<std::string> interface = process_environment("RANKMESH_INTERFACE");
  if (!interface) interface = runtime.interface;
  if (!interface) interface = process_environment("GLOO_SOCKET_IFNAME");
  if (!interface) return std::nullopt;
  return interface_address(interface->substr(0, interface->find(',')));
}

/// The store's host may know itself by a name that means loopback, which other hosts cannot reach.
std::string reachable_address(const std::string& towards_store, const Meeting& meeting) {
  return is_loopback(towards_store) && meeting.outside_address
             ? address_towards(*meeting.outside_address)
             : towards_store;
}

struct Joined {
  JobStore store;
  Meeting meeting;
  std::string address;
};

/// With `may_reopen`, a lost store is looked for once more: a rank that builds again can reach the
/// last collection's store just before its host ends it.
Joined join(const std::function<JobStore(const Deadline&)>& open, bool may_reopen, Arrival self,
            const Plan& plan) {
  const std::optional<std::string> chosen = chosen_address(plan.spec().runtime);
  const Deadline deadline(plan.spec().runtime.timeout);
  while (true) {
    try {
      JobStore store = open(deadline);
      self.address = chosen ? *chosen : address_towards(store.route_to);
      self.hosts_store = store.hosted_here;
      Meeting meeting = rendezvous(store.client, self, plan.settings(), deadline);
      const std::string address = chosen ? *chosen : reachable_address(self.address, meeting);
      return {std::move(store), std::move(meeting), address};
    } catch (const PeerError&) {
      if (!std::exchange(may_reopen, false)) throw;
    }
  }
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
      store_ ? Launch{.rank = store_->rank, .world_size = store_->world_size} : read_launcher();
  if (!launch) launch = launch_without_launcher(spec_);
  const GlobalRank rank(launch->rank);

  // Whatever is wrong on this rank alone is found before it waits for the others.
  Spec spec = spec_;
  add_checks_from_environment(spec.runtime.checks);
  check_backends(spec, foreign_ != nullptr);
  const at::DeviceType device_type = resolve_device(spec, device_, foreign_ != nullptr);
  check_world_size(spec, *launch);
  Plan plan(spec, launch->world_size);

  std::optional<Joined> joined;
  if (launch->world_size > 1) {
    const auto open = [&](const Deadline& deadline) {
      return store_ ? adopt_store(store_->store, deadline) : open_store(*launch, deadline);
    };
    const Arrival self{
        .rank = launch->rank,
        .world_size = launch->world_size,
        .host = host_.value_or(process_environment("RANKMESH_HOST").value_or(host_name())),
        .pid = getpid()};
    joined = join(open, !store_ && !launch->launcher_hosts_store, self, plan);
  }

  const auto job = std::make_shared<Job>(rank);
  std::shared_ptr<ControlPlane> control;
  if (joined) {
    job->peers = control = std::make_shared<ControlPlane>(
        std::move(joined->store), joined->meeting, whole_job(plan, rank, at::kCPU), joined->address,
        job->recorder, spec.runtime.timeout);
  }
  auto leave_on_failure = c10::make_scope_exit([&] {
    if (!control) return;
    control->start(nullptr);
    control->leave(/*failure=*/true);
  });

  plan = Plan(spec, joined ? joined->meeting.placement : Placement::blocks(1, 1));
  for (const std::string& warning :
       launch->rank == 0 ? plan.warnings() : std::vector<std::string>())
    fmt::print(stderr, "rankmesh: warning: {}\n", warning);
  const at::Device device = choose_device(
      device_type, device_, launch->local_rank.value_or(plan.placement().value().local_rank(rank)));
  const GroupInfo world = whole_job(plan, rank, device);
  Transport for_calls;
  if (joined) {
    job->store = joined->meeting.store.under("user");
    for_calls =
        equip(*job, world, spec.runtime, joined->meeting.store, joined->address, foreign_.get());
  } else if (device.is_cuda() && !foreign_) {
    job->device = nccl_transport(std::nullopt, world);
  }
  job->switchboard =
      std::make_shared<Switchboard>(world, for_calls, job->peers, spec.runtime.timeout);
  leave_on_failure.release();
  if (control) {
    control->start(job->switchboard, [world] {
      if (world.device.is_cuda()) dump_nccl_flight_recorder(world);
    });
  }

  ProcessGroupCollection collection(
      std::make_shared<LiveSession>(std::move(plan), rank, device, job));
  if (spec.runtime.connect == RuntimeSpec::Connect::kEager) collection.connect();
  return collection;
}

}  // namespace rankmesh
