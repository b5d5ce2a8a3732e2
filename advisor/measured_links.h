#pragma once

#include <filesystem>
#include <string>

#include "rankmesh/advisor/gpu.h"

namespace rankmesh::advisor {

/// Replaces the GPU's bandwidths with those in a report of `rankmesh check --json`, as far as the
/// report has groups within a domain and across domains. Returns a note that says what was taken.
/// Throws SpecError if the file is not the report of a check that passed and was timed.
std::string apply_check_report(const std::filesystem::path& file, Gpu& gpu);

}  // namespace rankmesh::advisor
