#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/cli/import/foreign_config.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::cli {

struct ImportOptions {
  std::optional<std::string> model;  ///< see ForeignModel
  std::optional<int> world_size;
  Overrides overrides;
};

struct Imported {
  std::string spec;                ///< its text, which is valid
  std::vector<std::string> notes;  ///< where each value came from, and what was passed over
};

/// The layout of a model of Megatron-Core, or of a program that a preset describes. Throws
/// SpecError rather than guess.
Imported import_spec(const ForeignConfig& config, const ImportOptions& options);

}  // namespace rankmesh::cli
