#pragma once

#include "rankmesh/cli/import/foreign_model.h"
#include "rankmesh/cli/import/layout.h"

namespace rankmesh::cli {

/// Its mesh is empty if the model has no parallel size. Throws SpecError rather than guess.
ImportedLayout import_megatron(const ForeignModel& model);

}  // namespace rankmesh::cli
