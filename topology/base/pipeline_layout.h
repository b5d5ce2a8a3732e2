#pragma once

#include <string>

#include "rankmesh/topology/error.h"

namespace rankmesh::detail {

/// Expands Megatron's pipeline layout to one letter for each layer, with a bar between stages. For
/// example, `E(t|)*2L` becomes `Et|t|L`. A list of lists of the layers' names is accepted too.
/// Throws a SpecError that names `key` if the layout is malformed.
std::string unroll_pipeline_layout(const std::string& layout, const std::string& key,
                                   const SourceLocation& where);

}  // namespace rankmesh::detail
