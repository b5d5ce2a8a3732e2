#pragma once

#include <ostream>

#include "rankmesh/cli/trace_dumps.h"

namespace rankmesh::cli {

/// In Chrome's trace format: a process for each rank, and a track for each of its groups. Returns
/// whether the dumps have times. Without, a rank's calls simply follow one another.
bool write_timeline(const Dumps& dumps, const std::optional<Plan>& plan, std::ostream& out);

}  // namespace rankmesh::cli
