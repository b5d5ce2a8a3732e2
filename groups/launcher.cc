#include "rankmesh/groups/launcher.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <limits>

#include <fmt/format.h>

#include "rankmesh/comm/errors.h"
#include "rankmesh/topology/spec.h"
#include "rankmesh/topology/spelling.h"

namespace rankmesh::detail {
namespace {

struct Variables {
  const char* rank;
  const char* world_size;
  const char* local_rank;
};

/// In order of precedence, since a launcher inside a Slurm job inherits Slurm's variables.
constexpr std::array<Variables, 4> kLaunchers = {{
    {"RANK", "WORLD_SIZE", "LOCAL_RANK"},  // torchrun and `rankmesh run`
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
}};

std::string required(const Getenv& getenv, const std::string& name, const std::string& because) {
  if (auto value = getenv(name)) return *value;
  throw SetupError(
      fmt::format("{} is not set, but {}; set it, or start the job with `rankmesh run` or torchrun",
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

}  // namespace

std::optional<std::string> process_environment(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

std::optional<Launch> read_launcher(const Getenv& getenv) {
  for (const auto& [rank, world_size, local_rank] : kLaunchers) {
    // A rank alone starts nothing: an sbatch shell has SLURM_PROCID, and is one process.
    const auto world = getenv(world_size);
    if (!world) continue;
    Launch launch;
    launch.world_size = number(world_size, *world, 1, kMaxWorldSize);
    launch.rank = number(rank, required(getenv, rank, fmt::format("{} is", world_size)), 0,
                         launch.world_size - 1);
    if (const auto local = getenv(local_rank))
      launch.local_rank = number(local_rank, *local, 0, kMaxWorldSize);
    if (launch.world_size == 1) return launch;

    const std::string because =
        fmt::format("{} is {} and the ranks must meet somewhere", world_size, launch.world_size);
    launch.store_host = required(getenv, "MASTER_ADDR", because);
    launch.store_port = number("MASTER_PORT", required(getenv, "MASTER_PORT", because), 1,
                               std::numeric_limits<std::uint16_t>::max());
    launch.launcher_hosts_store = getenv("TORCHELASTIC_USE_AGENT_STORE") == "True";
    return launch;
  }
  if (const auto rank = getenv("RANK"); rank && rank != "0")
    required(getenv, "WORLD_SIZE", "RANK is " + quote(*rank));
  return std::nullopt;
}

}  // namespace rankmesh::detail
