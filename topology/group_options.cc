#include "rankmesh/topology/group_options.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/topology/builtin_groups.h"
#include "rankmesh/topology/meshes.h"
#include "rankmesh/topology/placement/crossing.h"
#include "rankmesh/topology/spec/spelling.h"

namespace rankmesh::detail {
namespace {

template <typename T>
void inherit(std::optional<T>& value, const std::optional<T>& outer) {
  if (!value) value = outer;
}

void inherit(GroupOptions& options, const GroupOptions& outer) {
  if (!options.within_node && !options.within) {
    options.within_node = outer.within_node;
    options.within = outer.within;
  }
  inherit(options.timeout, outer.timeout);
  inherit(options.nccl.is_high_priority_stream, outer.nccl.is_high_priority_stream);
  inherit(options.nccl.min_ctas, outer.nccl.min_ctas);
  inherit(options.nccl.max_ctas, outer.nccl.max_ctas);
  inherit(options.nccl.cga_cluster_size, outer.nccl.cga_cluster_size);
  inherit(options.nccl.net_name, outer.nccl.net_name);
  inherit(options.nccl.cta_policy, outer.nccl.cta_policy);
  inherit(options.nccl.nvls_ctas, outer.nccl.nvls_ctas);
  inherit(options.nccl.traffic_class, outer.nccl.traffic_class);
  inherit(options.nccl.sharp, outer.nccl.sharp);
}

/// With several meshes, most built-ins need the name of one, as in "trainer.tp".
bool names_a_builtin(const Meshes& meshes, const std::string& name) {
  const MeshPtr mesh = meshes.around(name);
  const std::string own = name.substr(mesh ? qualify(mesh->name(), "").size() : 0);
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
                  "define it with `axes`, `split` or `ranks`, or mend the name: " +
                      suggest(name, plan.group_names()));
}

std::string how_to_keep_within(const Plan& plan, Boundary boundary) {
  const ClusterSpec& cluster = plan.spec().cluster;
  const bool is_packed = cluster.placement == ClusterSpec::Placing::kPack;
  return fmt::format(
      "make the group smaller or its axes the fastest, {}, or {}{}",
      boundary == Boundary::kNode ? "put more ranks on a node"
                                  : "use a number of each domain's ranks that it divides",
      is_packed ? "give `mesh` all of a framework's sizes, since `pack` goes by those"
                : "try `cluster.placement: pack`",
      advice_on(plan.placement(), boundary));
}

}  // namespace

GroupOptions resolve_options(const Spec& spec, const std::string& name) {
  GroupOptions options;
  for (const std::string& key : {name, without_level(name)}) {
    const auto entry = std::ranges::find(spec.groups, key, &GroupSpec::name);
    if (entry != spec.groups.end()) inherit(options, entry->options);
  }
  inherit(options, {.timeout = spec.runtime.timeout});
  return options;
}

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

std::optional<std::string> problem_with_options(const GroupOptions& options) {
  constexpr int kLargestCgaCluster = 8;
  constexpr int kLargestTrafficClass = 255;
  const NcclOptions& nccl = options.nccl;
  if (options.within && options.within_node) return "it has both `within` and `within_node`";
  if (options.timeout && (*options.timeout <= Duration::zero() || *options.timeout > kMaxTimeout)) {
    return fmt::format("a timeout must be from 1ms to {}, not {}", format_duration(kMaxTimeout),
                       format_duration(*options.timeout));
  }
  if (nccl.min_ctas && nccl.max_ctas && *nccl.min_ctas > *nccl.max_ctas) {
    return fmt::format("nccl.min_ctas {} is above max_ctas {}", *nccl.min_ctas, *nccl.max_ctas);
  }
  if (nccl.cga_cluster_size && *nccl.cga_cluster_size > kLargestCgaCluster) {
    return fmt::format("nccl.cga_cluster_size {} is above NCCL's limit of {}",
                       *nccl.cga_cluster_size, kLargestCgaCluster);
  }
  if (nccl.traffic_class &&
      (*nccl.traffic_class < 0 || *nccl.traffic_class > kLargestTrafficClass)) {
    return fmt::format("nccl.traffic_class must be from 0 to {}, not {}", kLargestTrafficClass,
                       *nccl.traffic_class);
  }
  return std::nullopt;
}

}  // namespace rankmesh::detail
