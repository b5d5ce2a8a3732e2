#pragma once

#include "rankmesh/topology/spec.h"

/// The rules for the names of groups, meshes and axes.
namespace rankmesh::detail {

/// Returns the names that a mesh of Megatron's sizes reserves, whether or not a particular mesh has
/// a group or a list of levels by each name.
const std::vector<std::string>& builtin_group_names();
/// Returns whether `name` is one of builtin_group_names().
bool is_builtin_group(const std::string& name);

/// Returns the boundary behind `node`, `cross_node`, `domain` or `cross_domain`, and nothing for
/// any other name.
std::optional<Boundary> boundary_of_group(std::string_view name);

/// Returns the reason why `name` is not a valid name for a group, mesh or axis, or nothing if it is
/// valid.
std::optional<std::string> problem_with_name(const std::string& name);

/// Returns a group's job-wide name, such as "trainer.tp" for "tp" in the mesh "trainer". If `mesh`
/// is empty, as it is for a spec's single mesh, the name is unchanged.
std::string qualify(std::string_view mesh, std::string_view group);

/// Removes the level from a name, so that "hcp.0" becomes "hcp". Any other name is unchanged.
std::string without_level(std::string_view name);

}  // namespace rankmesh::detail
