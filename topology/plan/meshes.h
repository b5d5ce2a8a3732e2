#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/base/group_rule.h"
#include "rankmesh/topology/mesh.h"
#include "rankmesh/topology/placement.h"

namespace rankmesh::detail {

using MeshPtr = std::shared_ptr<const Mesh>;

/// All the meshes of a job, which together cover its ranks. A spec with `mesh` has a single one,
/// whose name is empty.
class Meshes {
 public:
  /// `world_size` is the number of ranks that the launcher started, if there is a launcher. Throws
  /// SpecError if a mesh is invalid, or if the meshes do not cover the world exactly.
  Meshes(const Spec& spec, std::optional<int> world_size);

  [[nodiscard]] int world_size() const { return world_size_; }
  [[nodiscard]] const std::vector<MeshPtr>& all() const { return all_; }
  /// Returns the names in `meshes`, or an empty list for a single `mesh`.
  [[nodiscard]] std::vector<std::string> names() const;
  /// Returns the mesh called `name`, or null if there is none.
  [[nodiscard]] MeshPtr find(std::string_view name) const;
  /// Returns the mesh that a group such as "trainer.tp" belongs to, or null if it belongs to none.
  /// With a single `mesh`, every group belongs to that one.
  [[nodiscard]] MeshPtr mesh_of_group(std::string_view group) const;

  /// Returns the name that a group has within its mesh, such as "tp" for "trainer.tp".
  [[nodiscard]] std::string local_name(std::string_view group) const;

  /// Returns the rules for the built-in groups of the whole job, followed by those of each mesh.
  [[nodiscard]] std::vector<GroupRule> builtin_rules(const Placement& placement) const;

 private:
  std::vector<MeshPtr> all_;
  int world_size_ = 0;
};

/// Returns the ranks of these meshes, in the order of the meshes. A rank that is in several appears
/// only once.
Ranks union_of(const std::vector<MeshPtr>& meshes);

}  // namespace rankmesh::detail
