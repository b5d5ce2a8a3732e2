#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/cli/child.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

inline constexpr int kMaxLocalRanks = 256;

/// A spec as it was given on the command line: a file, and the `--set` options.
struct SpecSource {
  std::filesystem::path file;
  Overrides overrides;

  [[nodiscard]] Spec load() const { return load_spec(file, overrides); }
  /// Returns the environment variables with which load_spec($RANKMESH_SPEC) gives the same spec in
  /// another process. Throws ArgumentError if the file is a pipe.
  [[nodiscard]] Environment variables() const;
};

struct LocalOptions {
  std::optional<SpecSource> spec;
  /// Gives each block of `cluster.ranks_per_node` ranks its own host name, and each block of
  /// `cluster.ranks_per_domain` ranks its own domain.
  bool simulate_nodes = false;
  /// Whether lines of standard output are prefixed with the rank. Those of standard error always
  /// are.
  bool prefix_output = true;
};

/// Implements `rankmesh run`. It starts `command` once for each rank and spare of the plan, on this
/// machine, and the processes communicate only over loopback. Returns the exit status of the first
/// rank that failed, or 0 if none did.
int run_locally(const Plan& plan, const std::vector<std::string>& command,
                const LocalOptions& options);

}  // namespace rankmesh::cli
