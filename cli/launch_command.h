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
};

/// A shell script that starts `program` on every rank of the plan. For Slurm, it is an sbatch
/// script.
std::string launch_script(const Plan& plan, const std::vector<std::string>& program,
                          const LaunchOptions& options);

/// Replaces this process with sbatch, or with a shell, on that script.
[[noreturn]] void exec_launcher(const std::string& script, Launcher launcher);

/// Slurm cuts a job into segments of equally many nodes, and keeps each inside one block. This asks
/// for the largest that fit a domain, divide the job and let every `within` hold, and overrides
/// `ranks_per_domain` if they are less than a domain. It changes nothing if the spec has no domains
/// of several nodes, or the user has chosen a segment. Throws SpecError if there is none.
LaunchOptions with_segments(LaunchOptions options, std::optional<int> world_size);

}  // namespace rankmesh::cli
