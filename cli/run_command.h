#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/cli/child.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

inline constexpr int kMaxLocalRanks = 256;

/// A spec as a command was given it.
struct SpecSource {
  std::filesystem::path file;
  Overrides overrides;

  [[nodiscard]] Spec load() const { return load_spec(file, overrides); }
  /// What makes load_spec($RANKMESH_SPEC) give the same spec in another process.
  [[nodiscard]] Environment variables() const;
};

struct LocalOptions {
  std::optional<SpecSource> spec;
  /// Gives each `cluster.ranks_per_node` ranks a host name of their own, and domains likewise.
  bool simulate_nodes = false;
  /// Standard error is always prefixed with the rank.
  bool prefix_output = true;
};

/// Runs `command` once for each rank of the plan, on this machine and over loopback alone. Returns
/// the exit status of the first that failed, or 0.
int run_locally(const Plan& plan, const std::vector<std::string>& command,
                const LocalOptions& options);

}  // namespace rankmesh::cli
