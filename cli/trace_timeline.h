#pragma once

#include <ostream>

#include "rankmesh/cli/trace_dumps.h"

namespace rankmesh::cli {

/// Writes the dumps in Chrome's trace format, with a process for each rank and a track for each of
/// its groups. Returns whether all calls have times. Calls without times are drawn one after
/// another.
bool write_timeline(const Dumps& dumps, const std::optional<Plan>& plan, std::ostream& out);

}  // namespace rankmesh::cli
