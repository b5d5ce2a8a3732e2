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

/// A job's meshes, which together cover its ranks. A spec with `mesh` has one, without a name.
class Meshes {
 public:
  /// `world_size` is the launcher's, if there is one. Throws SpecError.
  Meshes(const Spec& spec, std::optional<int> world_size);

  [[nodiscard]] int world_size() const { return world_size_; }
  [[nodiscard]] const std::vector<MeshPtr>& all() const { return all_; }
  [[nodiscard]] std::vector<std::string> names() const;
  /// Null if there is none of that name.
  [[nodiscard]] MeshPtr find(std::string_view name) const;
  /// The mesh in which a name such as "trainer.tp" lies, or the only one. Null if there is none.
  [[nodiscard]] MeshPtr mesh_of_group(std::string_view group) const;

  /// Returns the name that a group has within its mesh, such as "tp" for "trainer.tp".
  [[nodiscard]] std::string local_name(std::string_view group) const;

  /// The built-in groups of every mesh, after those of the whole job.
  [[nodiscard]] std::vector<GroupRule> builtin_rules(const Placement& placement) const;

 private:
  std::vector<MeshPtr> all_;
  int world_size_ = 0;
};

/// The ranks of these meshes, in this order, each once.
Ranks union_of(const std::vector<MeshPtr>& meshes);

}  // namespace rankmesh::detail
