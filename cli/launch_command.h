#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/cli/run_command.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

enum class Launcher : std::uint8_t { kSlurm, kTorchrun, kMpirun };

struct LaunchOptions {
  Launcher launcher = Launcher::kSlurm;
  SpecSource spec;
  std::vector<std::string> extra;  ///< options for the launcher itself
  std::optional<int> segment;      ///< how many nodes Slurm must keep in one block
  /// How many of the nodes lie outside the segments, because they hold only spares.
  int spare_nodes = 0;
};

/// Returns a shell script that starts `program` on every rank of the plan. For Slurm, it is an
/// sbatch script. Throws SpecError if the launcher cannot start the job that the spec describes.
std::string launch_script(const Plan& plan, const std::vector<std::string>& program,
                          const LaunchOptions& options);

/// Replaces this process with sbatch or a shell, which runs `script`. Throws SetupError if that
/// program cannot be started.
[[noreturn]] void exec_launcher(const std::string& script, Launcher launcher);

/// Chooses Slurm's `--segment` option, which divides a job into segments of equally many nodes and
/// keeps each segment inside one block.
///
/// It chooses the largest segment that fits in a domain, divides the job, and lets every `within`
/// hold. Nodes of spares are left out if that allows a larger one. If the segment is smaller than a
/// domain, it also overrides `ranks_per_domain`. It changes nothing
/// if the spec has no domains of several nodes, or if the user has given `--segment`. Throws
/// SpecError if no size of segment works.
LaunchOptions with_segments(LaunchOptions options, std::optional<int> world_size);

}  // namespace rankmesh::cli
