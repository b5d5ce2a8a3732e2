#pragma once

#include <optional>

#include "rankmesh/topology/mesh.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// Fills in the defaults and the sizes that follow from the world. Where they do not fit, throws a
/// SpecError that shows the arithmetic.
Mesh::Sizes resolve_sizes(const Spec& spec, std::optional<int> launched_world_size);

}  // namespace rankmesh::detail
