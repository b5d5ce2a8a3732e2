#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

/// Implements `rankmesh trace`. It merges the flight recorders' dumps at `paths` into one timeline,
/// and prints a verdict on any call that did not complete.
///
/// The timeline goes to the file `output`, and the verdict to standard output. Without `output`,
/// the timeline goes to standard output, and the verdict to standard error.
void merge_traces(const std::vector<std::string>& paths, const std::optional<Plan>& plan,
                  const std::optional<std::string>& output);

}  // namespace rankmesh::cli
