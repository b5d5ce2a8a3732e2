#pragma once

#include <cstdint>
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

}  // namespace rankmesh::cli
