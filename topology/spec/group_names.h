#pragma once

#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// What a mesh of Megatron's sizes keeps for itself, whether or not it has such a group or list.
const std::vector<std::string>& builtin_group_names();
bool is_builtin_group(const std::string& name);

/// For those four names.
std::optional<Boundary> boundary_of_group(std::string_view name);

/// Why no group, mesh or axis can be called `name`, if none can.
std::optional<std::string> problem_with_name(const std::string& name);

/// "trainer.tp" for "tp" in the mesh "trainer". The only mesh has no name, and adds nothing.
std::string qualify(std::string_view mesh, std::string_view group);

/// "hcp" for "hcp.0", and any name that is no level as it is.
std::string without_level(std::string_view name);

}  // namespace rankmesh::detail
