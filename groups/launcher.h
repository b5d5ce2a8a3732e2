#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace rankmesh::detail {

/// What a launcher tells each process that it starts.
struct Launch {
  int rank = 0;
  int world_size = 1;
  std::optional<int> local_rank;
  std::string store_host;
  std::uint16_t store_port = 0;
  bool launcher_hosts_store = false;  ///< otherwise rank 0 does
  std::string
      source;  ///< such as "WORLD_SIZE, as torchrun sets it"; empty where there is no launcher
};

using Getenv = std::function<std::optional<std::string>(const std::string& name)>;

/// An empty variable counts as unset.
std::optional<std::string> process_environment(const std::string& name);

bool under_mpi_launcher(const Getenv& getenv = process_environment);

/// Nothing, if no launcher started this process. A partial or malformed environment is a
/// SetupError.
std::optional<Launch> read_launcher(const Getenv& getenv = process_environment);

}  // namespace rankmesh::detail
