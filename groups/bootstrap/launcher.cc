#include "rankmesh/groups/bootstrap/launcher.h"

#include <sys/socket.h>

#include <charconv>
#include <limits>

#include <fmt/format.h>

#include "rankmesh/control/crypto.h"
#include "rankmesh/control/errors.h"
#include "rankmesh/control/hash.h"
#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {
namespace {

struct Variables {
  const char* launcher;
  const char* rank;
  const char* world_size;
  const char* local_rank;
  const char* local_size;
};

constexpr Variables kTorchrun = {"torchrun", "RANK", "WORLD_SIZE", "LOCAL_RANK",
                                 "LOCAL_WORLD_SIZE"};
constexpr Variables kOpenMpi = {"Open MPI", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                                "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"};
constexpr Variables kMpich = {"MPICH", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID",
                              "MPI_LOCALNRANKS"};
constexpr Variables kSrun = {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID",
                             "SLURM_STEP_TASKS_PER_NODE"};

/// Returns the first launcher whose variables are set. srun comes last, because a launcher inside a
/// Slurm job inherits Slurm's variables.
const Variables* find_launcher(const Getenv& getenv) {
  // Only the world size shows a launcher. An sbatch shell has SLURM_PROCID, yet is a single
  // process.
  for (const Variables* row : {&kTorchrun, &kOpenMpi, &kMpich, &kSrun}) {
    const bool is_srun_with_pmi =
        row == &kMpich && !getenv(row->local_size) && getenv(kSrun.world_size);
    if (getenv(row->world_size) && !is_srun_with_pmi) return row;
  }
  return nullptr;
}

std::string required(const Getenv& getenv, const std::string& name, const std::string& because) {
  if (auto value = getenv(name)) return *value;
  throw SetupError(fmt::format(
      "{} is not set, but {}; set it, or start the job with `rankmesh run` or `rankmesh launch`",
      name, because));
}

int number(const std::string& name, const std::string& text, int least, int most) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
    throw SetupError(fmt::format("{} is {}, but must be a whole number from {} to {}", name,
                                 quote(text), least, most));
  }
  return value;
}

/// Returns a name for the job. MPICH gives none, but all ranks on one host talk to the same proxy
/// process, whose id serves.
std::optional<std::string> mpich_job(const Getenv& getenv) {
  ucred proxy{};
  socklen_t length = sizeof(proxy);
  const int socket =
      number("PMI_FD", getenv("PMI_FD").value_or("-1"), -1, std::numeric_limits<int>::max());
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &proxy, &length) == 0)
    return std::to_string(proxy.pid);
  return getenv("PMI_PORT");
}

/// Derives the store's port from the job's name. The port is below the range that the kernel hands
/// out. The steps of one Slurm job get different ports, because they may run at the same time.
std::optional<std::uint16_t> derived_port(const Variables& row, const Getenv& getenv) {
  constexpr int kFirst = 20000;
  constexpr int kCount = 12000;
  std::optional<std::string> job;
  if (&row == &kSrun) job = getenv("SLURM_JOB_ID");
  if (&row == &kOpenMpi) job = getenv("PMIX_NAMESPACE");
  if (&row == &kMpich) job = mpich_job(getenv);
  if (!job) return std::nullopt;
  const int step = &row == &kSrun ? number("SLURM_STEP_ID", getenv("SLURM_STEP_ID").value_or("0"),
                                           0, std::numeric_limits<int>::max())
                                  : 0;
  return kFirst + (((fnv1a(*job) % kCount) + step) % kCount);
}

void find_store(const Variables& row, const Getenv& getenv, Launch& launch) {
  const std::string because =
      fmt::format("there are {} ranks by {}, and they must meet at rank 0's host",
                  launch.world_size, launch.source);
  const bool one_host = &row != &kTorchrun && getenv(row.local_size) == getenv(row.world_size);
  const bool derives_host = !getenv("MASTER_ADDR") && (one_host || &row == &kSrun);
  if (derives_host) {
    launch.store_host =
        one_host ? "127.0.0.1" : first_host(required(getenv, "SLURM_STEP_NODELIST", because));
  } else {
    launch.store_host = required(getenv, "MASTER_ADDR", because);
  }
  // The name of an MPICH job differs between hosts, so it gives a port only if there is one host.
  const auto port = getenv("MASTER_PORT") || (&row == &kMpich && !one_host)
                        ? std::nullopt
                        : derived_port(row, getenv);
  launch.store_port = port ? *port
                           : number("MASTER_PORT", required(getenv, "MASTER_PORT", because), 1,
                                    std::numeric_limits<std::uint16_t>::max());
  if (&row == &kSrun || &row == &kOpenMpi)
    launch.identity = getenv(&row == &kSrun ? "SLURM_JOB_ID" : "PMIX_NAMESPACE").value_or("");
  for (const char* variable : {kLaunchKeyVariable, "RANKMESH_SECRET"}) {
    if (const auto secret = getenv(variable)) launch.identity += fingerprint_of(*secret);
  }
  launch.launcher_hosts_store = getenv("TORCHELASTIC_USE_AGENT_STORE") == "True";
}

Launch read_ranks(const Variables& row, const Getenv& getenv) {
  Launch launch{.source = fmt::format("{}, as {} sets it", row.world_size, row.launcher)};
  launch.world_size = number(row.world_size, *getenv(row.world_size), 1, kMaxWorldSize);
  launch.rank = number(row.rank, required(getenv, row.rank, fmt::format("{} is", row.world_size)),
                       0, launch.world_size - 1);
  if (const auto local = getenv(row.local_rank))
    launch.local_rank = number(row.local_rank, *local, 0, kMaxWorldSize);
  return launch;
}

}  // namespace

std::string first_host(const std::string& node_list) {
  std::string host;
  bool is_valid = true;
  for (std::size_t at = 0; is_valid && at < node_list.size() && node_list[at] != ','; ++at) {
    if (node_list[at] != '[') {
      host += node_list[at];
      continue;
    }
    const auto end = node_list.find(']', at);
    const auto digits = node_list.find_first_not_of("0123456789", at + 1) - at - 1;
    is_valid = end != std::string::npos && digits > 0;
    host += node_list.substr(at + 1, digits);
    at = end;
  }
  if (is_valid && !host.empty()) return host;
  throw SetupError("SLURM_STEP_NODELIST is " + quote(node_list) +
                   ", which is not a valid list of nodes; set MASTER_ADDR");
}

std::optional<Launch> read_launcher(const Getenv& getenv) {
  const Variables* row = find_launcher(getenv);
  if (row == nullptr) {
    if (const auto rank = getenv("RANK"); rank && rank != "0")
      required(getenv, "WORLD_SIZE", "RANK is " + quote(*rank));
    return std::nullopt;
  }
  Launch launch = read_ranks(*row, getenv);
  if (launch.world_size > 1) find_store(*row, getenv, launch);
  return launch;
}

std::map<std::string, std::string> torchrun_variables(const Getenv& getenv) {
  const Variables* row = find_launcher(getenv);
  if (row == nullptr || row == &kTorchrun) return {};
  Launch launch = read_ranks(*row, getenv);
  std::map<std::string, std::string> variables = {
      {kTorchrun.rank, std::to_string(launch.rank)},
      {kTorchrun.world_size, std::to_string(launch.world_size)}};
  if (launch.local_rank) variables[kTorchrun.local_rank] = std::to_string(*launch.local_rank);
  try {
    find_store(*row, getenv, launch);
  } catch (const SetupError&) {
    return variables;  // If the address is still unknown at the rendezvous, that reports why.
  }
  variables["MASTER_ADDR"] = launch.store_host;
  variables["MASTER_PORT"] = std::to_string(launch.store_port);
  return variables;
}

}  // namespace rankmesh::detail
