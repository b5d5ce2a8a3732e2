#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

/// Merges the dumps into a timeline in `output`, or on standard output. The verdict goes to the
/// other of the two streams.
void merge_traces(const std::vector<std::string>& paths, const std::optional<Plan>& plan,
                  const std::optional<std::string>& output);

}  // namespace rankmesh::cli
