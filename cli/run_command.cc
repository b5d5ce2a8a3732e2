#include "rankmesh/cli/run_command.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/cli/supervisor.h"
#include "rankmesh/comm/backends/nccl/nccl.h"
#include "rankmesh/comm/types/errors.h"
#include "rankmesh/control/crypto.h"
#include "rankmesh/groups/bootstrap/job_store.h"
#include "rankmesh/groups/store_failover.h"

namespace rankmesh::cli {
namespace {

Environment own_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const auto equals = text.find('='); equals != std::string_view::npos)
      environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return environment;
}

void check_fits_here(const Plan& plan, const LocalOptions& options) {
  if (plan.process_count() > kMaxLocalRanks) {
    throw SetupError(
        fmt::format("the spec has {} ranks, and at most {} are started on one machine; use a "
                    "cluster's launcher",
                    plan.process_count(), kMaxLocalRanks));
  }
  const auto& [nodes, domains, launcher_ranks] = plan.placement();
  const SourceLocation where = plan.spec().where("cluster.ranks_per_node");
  if (options.simulate_nodes && !nodes && !domains) {
    throw SpecError(where, "--simulate-nodes needs to know the size of a node",
                    "set cluster.ranks_per_node");
  }
  if (!options.simulate_nodes && nodes && nodes->count() > 1) {
    throw SpecError(
        where,
        fmt::format("ranks_per_node puts the ranks on {} nodes, and this is one machine",
                    nodes->count()),
        "add --simulate-nodes to simulate those nodes here");
  }
}

/// Sets the variables that torchrun sets, so that a program that uses torch.distributed runs too.
Environment common_environment(const Plan& plan, const LocalOptions& options, std::uint16_t port) {
  const int world = plan.process_count();
  Environment environment = {
      {"WORLD_SIZE", std::to_string(world)},
      {"LOCAL_WORLD_SIZE", std::to_string(world)},
      {"GROUP_RANK", "0"},
      {"MASTER_ADDR", "127.0.0.1"},
      {"MASTER_PORT", std::to_string(port)},
      {"TORCHELASTIC_USE_AGENT_STORE", "True"},
      {"TORCHELASTIC_RESTART_COUNT", "0"},
      {"RANKMESH_INTERFACE", "lo"},
      {"GLOO_SOCKET_IFNAME", "lo"},
      {"NCCL_SOCKET_IFNAME", "lo"},
  };
  if (options.spec) environment.merge(options.spec->variables());
  // Merging keeps what is there, so the user's own values replace only the defaults below.
  environment.merge(own_environment());
  environment.emplace("OMP_NUM_THREADS",
                      std::to_string(std::max(1U, std::thread::hardware_concurrency() / world)));
  environment.emplace("PYTHONUNBUFFERED", "1");
  environment[detail::kLaunchKeyVariable] = detail::random_text();
  return environment;
}

RecoveryState recovery_state_of(const Plan& plan, const detail::RecoveryNotes& notes) {
  const std::vector<int> first =
      Ranks::range(0, notes.has_met ? plan.world_size() : plan.process_count()).to_vector();
  RecoveryState state{notes.rank_holders.value_or(std::set(first.begin(), first.end()))};
  // Allows one timeout to notice the loss, and another for all ranks to join the regroup.
  if (notes.has_met && (notes.has_begun || plan.spec().runtime.spares))
    state.time_to_recover = 2 * plan.spec().runtime.timeout + std::chrono::seconds(10);
  return state;
}

}  // namespace

Environment SpecSource::variables() const {
  if (std::filesystem::is_other(file))
    throw ArgumentError("every rank reads the spec, so it must be a file, not a pipe");
  return {{"RANKMESH_SPEC", std::filesystem::absolute(file)},
          {"RANKMESH_SET", fmt::format("{}", fmt::join(overrides, "\n"))}};
}

int run_locally(const Plan& plan, const std::vector<std::string>& command,
                const LocalOptions& options) {
  check_fits_here(plan, options);
  Supervisor supervisor;
  const detail::LocalStore store = detail::serve_local_store();
  const int gpus =
      plan.spec().runtime.device == RuntimeSpec::Device::kCpu ? 0 : detail::visible_gpus();
  const bool share_gpus = gpus > 0 && gpus < plan.process_count();
  if (share_gpus)
    fmt::print(stderr, "rankmesh: {} ranks share {} GPU(s)\n", plan.process_count(), gpus);

  Environment environment = common_environment(plan, options, store.port);
  const ClusterSpec& cluster = plan.spec().cluster;
  for (const GlobalRank rank : Ranks::range(0, plan.process_count())) {
    environment["RANK"] = environment["LOCAL_RANK"] = std::to_string(rank.value());
    if (const auto per_node = cluster.ranks_per_node; options.simulate_nodes && per_node)
      environment["RANKMESH_HOST"] = fmt::format("node{}", rank.value() / *per_node);
    if (const auto per_domain = cluster.ranks_per_domain; options.simulate_nodes && per_domain)
      environment["RANKMESH_DOMAIN"] = fmt::format("domain{}", rank.value() / *per_domain);
    if (share_gpus) {
      // These ranks use CUDA IPC if they can. NCCL, which is used if they cannot, refuses two ranks
      // on one GPU unless it believes them to be on different hosts.
      environment["NCCL_HOSTID"] = fmt::format("rank{}", rank.value());
      environment["NCCL_IB_DISABLE"] = "1";
    }
    supervisor.start(command, environment, options.prefix_output);
  }
  return supervisor.wait(
      [&] { return recovery_state_of(plan, detail::RecoveryNotes::read(store.client)); });
}

}  // namespace rankmesh::cli
