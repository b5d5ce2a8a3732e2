#include "rankmesh/groups/join_jobs.h"

#include <algorithm>
#include <set>

#include <c10/core/DeviceGuard.h>
#include <fmt/format.h>

#include "rankmesh/comm/backends/nccl/nccl.h"
#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/control/log.h"
#include "rankmesh/control/network.h"
#include "rankmesh/groups/live_membership.h"
#include "rankmesh/groups/status/announcement.h"
#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/plan/builtin_groups.h"
#include "rankmesh/topology/spec/group_options.h"

namespace rankmesh {
namespace {

[[noreturn]] void refuse_to_join(const std::string& why) {
  throw ArgumentError("join_jobs: " + why);
}

void check_names(const std::vector<std::string>& jobs, const std::string& job) {
  for (std::set<std::string> seen; const std::string& name : jobs) {
    if (const auto problem = detail::problem_with_group_name(name, nullptr))
      refuse_to_join(fmt::format("a job cannot be called {}: {}", detail::quote(name), *problem));
    if (!seen.insert(name).second) refuse_to_join(detail::quote(name) + " is in `jobs` twice");
  }
  if (std::ranges::count(jobs, job) == 0)
    refuse_to_join(detail::quote(job) + " is not among `jobs`; " + detail::suggest(job, jobs));
}

/// Returns this process's rank in its own job, and the size of that job.
detail::Launch rank_in_own_job(const JoinOptions& options) {
  if (!options.rank && !options.size) return detail::read_launcher().value_or(detail::Launch());
  if (!options.rank || !options.size) refuse_to_join("give `rank` and `size` together");
  if (*options.rank < 0 || *options.rank >= *options.size)
    refuse_to_join(fmt::format("there is no rank {} in a job of {}", *options.rank, *options.size));
  return {.rank = *options.rank, .world_size = *options.size};
}

at::Device own_device(const JoinOptions& options) {
  const at::Device device = options.device.value_or(detail::why_no_nccl() ? at::kCPU : at::kCUDA);
  const bool is_current = device.is_cuda() && !device.has_index() && !detail::why_no_nccl();
  return is_current ? detail::torch_private::DeviceApi(at::kCUDA).getDevice() : device;
}

/// Publishes the size of this job, waits for those of the others, and returns a spec with one mesh
/// for each job.
Spec spec_of_all(const detail::StoreClient& store, const std::vector<std::string>& jobs,
                 const std::string& job, int size, const detail::Deadline& deadline) {
  const detail::StoreClient sizes = store.under("rankmesh/size").until(deadline);
  sizes.set(job, std::to_string(size));
  Spec spec{.world_size = 0};
  for (const std::string& name : jobs) {
    const auto found = name == job ? std::to_string(size) : sizes.wait(name, deadline);
    if (!found) {
      throw TimeoutError(fmt::format(
          "the job {} did not come to join {} within {}; check that it was started, and with the "
          "same address and `jobs`",
          detail::quote(name), detail::quote(job), format_duration(deadline.timeout())));
    }
    spec.meshes.push_back({.name = name, .size = std::stoi(*found), .offset = *spec.world_size});
    *spec.world_size += *spec.meshes.back().size;
  }
  return spec;
}

/// Builds the joint collection. Unlike an ordinary build, it does not change the current GPU.
ProcessGroupCollection build_at(const detail::JoinTarget& target, Spec spec, at::Device device,
                                const JoinOptions& options) {
  spec.runtime.timeout = options.timeout;
  ProcessGroupCollection::Builder builder(std::move(spec));
  const auto join = [&](const Plan& plan, const detail::Site& site) {
    return detail::join_job(plan, target.launch, site, /*given=*/nullptr, &target);
  };
  builder.join_method(
      std::make_shared<detail::JoinMethod>(detail::JoinMethod{target.launch, join}));
  builder.device(device).stack_reader(options.read_stack);
  if (options.host) builder.host(*options.host);
  c10::OptionalDeviceGuard keeps_the_current_one;
  if (device.is_cuda() && !detail::why_no_nccl())
    keeps_the_current_one.reset_device(own_device({}));
  return builder.build();
}

}  // namespace

ProcessGroupCollection join_jobs(const std::string& address, const std::vector<std::string>& jobs,
                                 const std::string& job, const JoinOptions& options) {
  detail::read_log_level();
  const detail::Address place = detail::parse_address(address);
  check_names(jobs, job);
  if (const auto problem = detail::problem_with_options({.timeout = options.timeout}))
    refuse_to_join(*problem);
  const detail::Launch own = rank_in_own_job(options);
  const at::Device device = own_device(options);
  const bool hosts = job == jobs[0] && own.rank == 0;
  const std::string secret =
      options.secret.value_or(detail::process_environment("RANKMESH_SECRET").value_or(""));
  const detail::Deadline deadline(options.timeout);

  // A rank that does not host the store may find that of an earlier join_jobs() call, which ends
  // once its host closes that collection. So such a rank tries again after each PeerError.
  for (;; deadline.pause()) {
    try {
      const detail::JobStore store = hosts ? detail::host_joint_store(place, deadline)
                                           : detail::find_joint_store(place, jobs[0], deadline);
      const Spec spec = spec_of_all(store.client, jobs, job, own.world_size, deadline);
      const detail::Launch launch{
          .rank = std::ranges::find(spec.meshes, job, &NamedMeshSpec::name)->offset + own.rank,
          .world_size = spec.world_size.value()};
      ProcessGroupCollection joint =
          build_at({store, launch, secret, deadline}, spec, device, options);
      if (own.rank == 0 && launch.world_size > 1) detail::announce(place, /*is_joint=*/true);
      return joint;
    } catch (const PeerError&) {
      if (hosts || deadline.expired()) throw;
    }
  }
}

}  // namespace rankmesh
