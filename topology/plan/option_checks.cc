#include "rankmesh/topology/plan/option_checks.h"

#include <fmt/format.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/placement/crossing.h"
#include "rankmesh/topology/spec/group_names.h"
#include "rankmesh/topology/spec/group_options.h"

namespace rankmesh::detail {

namespace {

/// If the spec has `meshes`, most built-in groups must be named with their mesh, as in
/// "trainer.tp".
bool names_a_builtin(const Meshes& meshes, const std::string& name) {
  const MeshPtr mesh = meshes.mesh_of_group(name);
  const std::string own = meshes.local_name(name);
  return boundary_of_group(own) || (mesh && mesh->is_megatrons() && is_builtin_group(own));
}

void check_target(const Plan& plan, const Meshes& meshes, const GroupSpec& entry) {
  const std::string& name = entry.name;
  const SourceLocation where = plan.spec().where("groups." + name);
  if (plan.has_group(name) && plan.owner_of(name) != name &&
      (entry.options.timeout || entry.options.nccl != NcclOptions{})) {
    throw SpecError(
        where, fmt::format("with this mesh, {} is the {} group itself", name, plan.owner_of(name)),
        "set the options on " + plan.owner_of(name));
  }
  if (plan.has_group(name) || plan.has_group(name + ".0") || names_a_builtin(meshes, name)) return;
  throw SpecError(where, fmt::format("there is no group {} to set options for", quote(name)),
                  "define it with `axes`, `split` or `ranks`, or correct the name: " +
                      suggest(name, plan.group_names()));
}

std::string how_to_keep_within(const Plan& plan, Boundary boundary) {
  const ClusterSpec& cluster = plan.spec().cluster;
  const bool is_packed = cluster.placement == ClusterSpec::Placing::kPack;
  return fmt::format("make the group smaller, put its axes first in the order, {}, or {}{}",
                     boundary == Boundary::kNode
                         ? "put more ranks on a node"
                         : "use a multiple of the group's size of ranks in each domain",
                     is_packed ? "give `mesh` all of the framework's sizes, which `pack` relies on"
                               : "try `cluster.placement: pack`",
                     unknown_domains_hint(plan.placement(), boundary));
}

}  // namespace

void check_group_options(const Plan& plan, const Meshes& meshes,
                         const std::vector<GroupRule>& rules) {
  const Spec& spec = plan.spec();
  if (const auto problem = problem_with_options({.timeout = spec.runtime.timeout})) {
    throw SpecError(spec.where("runtime.timeout"), *problem, "change runtime.timeout");
  }
  if (const auto problem = problem_with_options({.timeout = spec.runtime.warn_after})) {
    throw SpecError(spec.where("runtime.warn_after"), *problem, "change runtime.warn_after");
  }
  for (const GroupSpec& entry : spec.groups) check_target(plan, meshes, entry);
  for (const GroupRule& rule : rules) {
    const std::string& name = rule.name;
    const GroupOptions options = resolve_options(spec, name);
    if (const auto problem = problem_with_options(options)) {
      throw SpecError(spec.where("groups." + name), fmt::format("group {}: {}", name, *problem),
                      "change the option");
    }
    const std::optional<Boundary> boundary = options.boundary();
    if (const auto crossing =
            boundary ? find_crossing(rule, plan.placement(), *boundary) : std::nullopt) {
      throw SpecError(
          spec.where("groups." + name + ".within"),
          fmt::format("{} must stay within a {}, but {}", name, name_of(*boundary), *crossing),
          how_to_keep_within(plan, *boundary));
    }
  }
}

std::optional<std::string> crossing_warning(const Plan& plan, const GroupRule& rule) {
  const GroupOptions options = plan.options(rule.name);
  if (options.within_node || options.within) return std::nullopt;
  const Boundary boundary =
      plan.placement().has_own_domains() ? Boundary::kDomain : Boundary::kNode;
  const auto crossing = find_crossing(rule, plan.placement(), boundary);
  if (!crossing) return std::nullopt;
  return fmt::format(
      "{0} crosses {1}s, where it is slow: {2}\n  fix: make the group smaller, move its axes to "
      "the front of the mesh's order, or give it `within: {1}` under `cluster.placement: pack`; or "
      "accept it with `within_node: false` for {0}",
      rule.name, name_of(boundary), *crossing);
}

}  // namespace rankmesh::detail
