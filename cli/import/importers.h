#pragma once

#include <optional>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "rankmesh/cli/import/foreign_model.h"

namespace rankmesh::cli {

/// What an importer has found, as the lines of a spec's sections.
struct ImportedSections {
  std::vector<std::string> mesh;
  std::vector<std::string> runtime;
  std::vector<std::string> notes;  ///< as in Imported

  void add(std::vector<std::string>& section, const std::string& line,
           const ForeignConfig::Argument& from) {
    section.push_back(line);
    notes.push_back(fmt::format("{}, from {} in {}", line, from.key, from.where.to_string()));
  }
};

/// Its mesh is empty if the model has no parallel size. Throws SpecError rather than guess.
ImportedSections import_megatron(const ForeignModel& model);

/// The layout of a model whose program has a preset, or lays out its ranks as a preset does.
/// Nothing, unless the config shows that it is for such a program, or the user has named the
/// `wanted` preset. Throws SpecError rather than guess.
std::optional<ImportedSections> import_preset(const ForeignModel& whole,
                                              const std::optional<std::string>& wanted);

}  // namespace rankmesh::cli
