#pragma once

#include <optional>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "rankmesh/cli/import/foreign_model.h"

namespace rankmesh::cli {

/// What an importer has found, as the lines of a spec's `mesh` and `runtime` sections.
struct ImportedSections {
  std::vector<std::string> mesh;
  std::vector<std::string> runtime;
  std::vector<std::string> notes;  ///< where each line came from, for the user

  /// Appends a line to `section`, with a note that says which setting it came from.
  void add(std::vector<std::string>& section, const std::string& line,
           const ForeignConfig::Argument& from) {
    section.push_back(line);
    notes.push_back(fmt::format("{}, from {} in {}", line, from.key, from.where.to_string()));
  }
};

/// Imports a model that uses Megatron's arguments. The result's `mesh` is empty if the model has no
/// parallel size. Throws SpecError if the config is ambiguous, or needs something that a spec
/// cannot express.
ImportedSections import_megatron(const ForeignModel& model);

/// Imports a model whose program has a preset, or arranges its ranks in the same way as a preset.
/// Returns nothing unless the config shows that it is for such a program, or the user has named the
/// `wanted` preset. Throws SpecError in the same cases as import_megatron().
std::optional<ImportedSections> import_preset(const ForeignModel& whole,
                                              const std::optional<std::string>& wanted);

}  // namespace rankmesh::cli
