#pragma once

#include <string>

namespace rankmesh::cli {

/// Implements `rankmesh estimate`. It prints a line for each run in the file, and then the errors
/// of the predictions to standard error. A run that cannot be read gets a line with only `error`.
/// Returns whether every run could be read.
bool estimate_runs(const std::string& file);

}  // namespace rankmesh::cli
