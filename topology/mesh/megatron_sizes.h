#pragma once

#include <optional>
#include <string>

#include "rankmesh/topology/mesh.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// Resolves Megatron's sizes, by filling in the defaults and the sizes that follow from the world
/// size. If they do not fit, throws a SpecError that shows the arithmetic. `is_named` is true for
/// an entry of `meshes`, whose number of ranks is called `size` in errors.
Mesh::Sizes resolve_sizes(const Spec& spec, std::optional<int> launched_world_size, bool is_named);

/// Computes Mesh::dynamic_cp(). Throws SpecError if `min_dynamic_cp` is invalid.
std::vector<int> dynamic_cp_sizes(const Spec& spec, const Mesh::Sizes& sizes);

/// Suggests up to three changes, such as "{tp: 4, pp: 3}", that would make a mesh valid whose sizes
/// do not divide `world`. The smallest change comes first. Only etp and the sizes that the spec
/// gives are changed.
std::vector<std::string> nearest_sizes(const Spec& spec, int world);

}  // namespace rankmesh::detail
