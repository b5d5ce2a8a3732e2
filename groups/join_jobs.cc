#include "rankmesh/groups/join_jobs.h"

#include <algorithm>
#include <set>

#include <c10/core/DeviceGuard.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/backends/nccl/nccl.h"
#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/control/network.h"
#include "rankmesh/groups/bootstrap/join.h"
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

/// Within its own job.
detail::Launch own_place(const JoinOptions& options) {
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

/// Tells the other jobs the size of this one, and lays all out as meshes once it has theirs.
Spec spec_of_all(const detail::StoreClient& store, const std::vector<std::string>& jobs,
                 const std::string& job, int size, const detail::Deadline& deadline) {
  const detail::StoreClient sizes = store.under("rankmesh/size").until(deadline);
  sizes.set(job, std::to_string(size));
  Spec spec{.world_size = 0};
  for (const std::string& name : jobs) {
    const auto found = name == job ? std::to_string(size) : sizes.wait(name, deadline);
    if (!found) {
      throw TimeoutError(fmt::format(
          "the job {} did not come to join {} within {}; see that it was started, with the same "
          "address and `jobs`",
          detail::quote(name), detail::quote(job), format_duration(deadline.timeout())));
    }
    spec.meshes.push_back({.name = name, .size = std::stoi(*found), .offset = *spec.world_size});
    *spec.world_size += *spec.meshes.back().size;
  }
  return spec;
}

/// Unlike a job's own build, it leaves the current GPU as it was.
ProcessGroupCollection build_at(detail::JoinTarget join_target, Spec spec, at::Device device,
                                const JoinOptions& options) {
  spec.runtime.timeout = options.timeout;
  ProcessGroupCollection::Builder builder(std::move(spec));
  builder.join_target(std::make_shared<detail::JoinTarget>(std::move(join_target)));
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
  const detail::Address place = detail::parse_address(address);
  check_names(jobs, job);
  if (const auto problem = detail::problem_with_options({.timeout = options.timeout}))
    refuse_to_join(*problem);
  const detail::Launch own = own_place(options);
  const at::Device device = own_device(options);
  const bool hosts = job == jobs[0] && own.rank == 0;
  const std::string secret =
      options.secret.value_or(detail::process_environment("RANKMESH_SECRET").value_or(""));
  const detail::Deadline deadline(options.timeout);

  const auto meet = [&] {
    const detail::JobStore store = hosts ? detail::host_joint_store(place, deadline)
                                         : detail::find_joint_store(place, jobs[0], deadline);
    const Spec spec = spec_of_all(store.client, jobs, job, own.world_size, deadline);
    const detail::Launch launch{
        .rank = std::ranges::find(spec.meshes, job, &NamedMeshSpec::name)->offset + own.rank,
        .world_size = spec.world_size.value()};
    return build_at({store, launch, secret, deadline}, spec, device, options);
  };
  // The store that a guest finds may be the last meeting's, which ends when its host closes that.
  for (;; deadline.pause()) {
    try {
      return meet();
    } catch (const PeerError&) {
      if (hosts || deadline.expired()) throw;
    }
  }
}

}  // namespace rankmesh
