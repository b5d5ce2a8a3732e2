#pragma once

#include <optional>
#include <string>

#include "rankmesh/cli/advisor_options.h"

namespace rankmesh::cli {

/// What `rankmesh advise` writes.
struct AdviceOutput {
  bool json = false;
  std::optional<std::string> html;
  std::optional<std::string> spec_file;
};

/// Implements `rankmesh advise`, and returns whether any layout fits.
bool advise(const AdvisorOptions& options, const AdviceOutput& output);

}  // namespace rankmesh::cli
