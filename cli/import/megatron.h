#pragma once

#include "rankmesh/cli/import/foreign_model.h"
#include "rankmesh/cli/import/imported_sections.h"

namespace rankmesh::cli {

/// Its mesh is empty if the model has no parallel size. Throws SpecError rather than guess.
ImportedSections import_megatron(const ForeignModel& model);

}  // namespace rankmesh::cli
