#pragma once

#include <optional>

#include "rankmesh/cli/import/layout.h"

namespace rankmesh::cli {

/// Nothing, if the config has none of torchtitan's degrees. Throws SpecError rather than guess.
std::optional<ImportedLayout> import_torchtitan(const ForeignConfig& config);

}  // namespace rankmesh::cli
