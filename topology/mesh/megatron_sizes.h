#pragma once

#include <optional>
#include <string>

#include "rankmesh/topology/mesh.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// Fills in the defaults and the sizes that follow from the world. Where they do not fit, throws a
/// SpecError that shows the arithmetic. An entry of `meshes` `is_named`, and calls its world
/// `size`.
Mesh::Sizes resolve_sizes(const Spec& spec, std::optional<int> launched_world_size, bool is_named);

/// See Mesh::dynamic_cp. Throws SpecError.
std::vector<int> dynamic_cp_sizes(const Spec& spec, const Mesh::Sizes& sizes);

/// For a mesh whose sizes do not divide `world`: up to three changes with which it is valid,
/// smallest first, such as "{tp: 4, pp: 3}". Only sizes that the spec gives, and etp, are changed.
std::vector<std::string> nearest_sizes(const Spec& spec, int world);

}  // namespace rankmesh::detail
