#pragma once

#include <optional>
#include <string>

#include "rankmesh/cli/import/foreign_model.h"
#include "rankmesh/cli/import/imported_sections.h"

namespace rankmesh::cli {

/// The layout of a model whose program has a preset, or lays out its ranks as a preset does.
/// Nothing, unless the config shows that it is for such a program, or the user has named the
/// `wanted` preset. Throws SpecError rather than guess.
std::optional<ImportedSections> import_preset(const ForeignModel& whole,
                                              const std::optional<std::string>& wanted);

}  // namespace rankmesh::cli
