#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "rankmesh/topology/base/environment.h"

namespace rankmesh::detail {

/// `rankmesh run` and `launch` draw this for each job. It goes into the secret that the ranks agree
/// on, so that a process which takes a rank's place in the store cannot learn that.
inline constexpr const char* kLaunchKeyVariable = "RANKMESH_LAUNCH_KEY";

/// What a launcher tells each process that it starts.
struct Launch {
  int rank = 0;
  int world_size = 1;
  std::optional<int> local_rank;
  std::string store_host;
  std::uint16_t store_port = 0;
  bool launcher_hosts_store = false;  ///< otherwise rank 0 does
  /// Such as "WORLD_SIZE, as torchrun sets it". Empty where there is no launcher.
  std::string source;
  /// Whatever sets this job apart from others, and is the same on all its ranks. It may be empty.
  std::string identity;
};

using Getenv = std::function<std::optional<std::string>(const std::string& name)>;

/// Nothing, if no launcher started this process. A partial or malformed environment is a
/// SetupError.
std::optional<Launch> read_launcher(const Getenv& getenv = process_environment);

/// What torchrun would have set, for programs that know no other launcher. The store's address is
/// left out where it is not known, since the program may yet set it.
std::map<std::string, std::string> torchrun_variables(const Getenv& getenv = process_environment);

}  // namespace rankmesh::detail
