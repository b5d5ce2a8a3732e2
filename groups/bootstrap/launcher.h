#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "rankmesh/topology/base/environment.h"

namespace rankmesh::detail {

/// `rankmesh run` and `rankmesh launch` set this variable to a random key for each job. The key is
/// mixed into the secret that the ranks agree on, so a process that takes a rank's place in the
/// store still cannot learn the secret.
inline constexpr const char* kLaunchKeyVariable = "RANKMESH_LAUNCH_KEY";

/// What a launcher tells each process that it starts.
struct Launch {
  int rank = 0;
  int world_size = 1;
  std::optional<int> local_rank;
  std::string store_host;
  std::uint16_t store_port = 0;
  bool launcher_hosts_store = false;  ///< If it is false, rank 0 hosts the store.
  /// Says where the world size came from, such as "WORLD_SIZE, as torchrun sets it". It is empty if
  /// there is no launcher.
  std::string source;
  /// A text that is the same on all ranks of this job, and tells it from other jobs. It may be
  /// empty.
  std::string identity;
};

using Getenv = std::function<std::optional<std::string>(const std::string& name)>;

/// Returns the first host of a Slurm node list such as "gpu[001,003-004],spare", without running
/// `scontrol`. Throws SetupError if the list is malformed.
std::string first_host(const std::string& node_list);

/// Reads the variables of torchrun, Open MPI, MPICH or srun. Returns nothing if no launcher started
/// this process, and throws SetupError if the variables are incomplete or malformed.
std::optional<Launch> read_launcher(const Getenv& getenv = process_environment);

/// Returns the variables that torchrun would have set, for programs that understand no other
/// launcher. The store's address is left out if it is not known, because the program may still set
/// it.
std::map<std::string, std::string> torchrun_variables(const Getenv& getenv = process_environment);

}  // namespace rankmesh::detail
