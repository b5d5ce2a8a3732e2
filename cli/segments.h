#pragma once

#include <optional>

#include "rankmesh/cli/launch_command.h"

namespace rankmesh::cli {

/// Slurm cuts a job into segments of equally many nodes, and keeps each inside one block. This asks
/// for the largest that fit a domain, divide the job and let every `within` hold, and overrides
/// `ranks_per_domain` if they are less than a domain. It changes nothing if the spec has no domains
/// of several nodes, or the user has chosen a segment. Throws SpecError if there is none.
LaunchOptions with_segments(LaunchOptions options, std::optional<int> world_size);

}  // namespace rankmesh::cli
