#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/cli/import/foreign_config.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::cli {

struct ImportOptions {
  std::optional<std::string> model;  ///< the section of the model to import; see ForeignModel
  std::optional<int> world_size;
  Overrides overrides;
};

struct Imported {
  std::string spec;                ///< the text of a valid spec
  std::vector<std::string> notes;  ///< where each value came from, and what was ignored
};

/// Implements `rankmesh import`. It writes the spec for one model of Megatron-Core, or of a program
/// that has a preset. It never guesses: if the config is ambiguous or incomplete, it throws
/// SpecError.
Imported import_spec(const ForeignConfig& config, const ImportOptions& options);

}  // namespace rankmesh::cli
