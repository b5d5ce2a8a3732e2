#pragma once

#include <string>
#include <vector>

#include <fmt/format.h>

#include "rankmesh/cli/import/foreign_config.h"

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

}  // namespace rankmesh::cli
