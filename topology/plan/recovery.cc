#include "rankmesh/topology/plan/recovery.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include <fmt/format.h>

#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/mesh/grids.h"
#include "rankmesh/topology/placement/cluster.h"
#include "rankmesh/topology/placement/crossing.h"

namespace rankmesh::detail {
namespace {

void resize_axis(MeshSpec& mesh, const std::string& axis, int size) {
  const auto named = std::ranges::find(mesh.axes, axis, &AxisSpec::name);
  if (named != mesh.axes.end()) {
    named->size = size;
  } else if (!mesh.preset) {
    mesh.dp.reset();  // dp then takes the remaining ranks.
  } else if (mesh.preset->values.contains(axis)) {
    mesh.preset->values[axis] = size;
  }
}

void renumber_lists(std::vector<std::vector<int>>& lists, const Ranks& kept) {
  for (std::vector<int>& list : lists) {
    std::erase_if(list, [&](int rank) { return !kept.contains(GlobalRank(rank)); });
    for (int& rank : list) rank = kept.index_of(GlobalRank(rank)).value();
  }
  std::erase(lists, std::vector<int>());
}

/// Finds an axis whose size is unchanged, but on which some kept rank would get another coordinate.
std::optional<std::string> moved_axis(const Mesh& before, const Mesh& after, const Ranks& kept) {
  const auto all_axes = [](const Mesh& mesh) {
    std::vector<Mesh::Axis> axes = mesh.axes();
    std::ranges::copy(mesh.other_axes(), std::back_inserter(axes));
    return axes;
  };
  const std::vector<Mesh::Axis> earlier = all_axes(before);
  for (const auto& [axis, size] : all_axes(after)) {
    const auto same = std::ranges::find(earlier, axis, &Mesh::Axis::name);
    if (size == 1 || same == earlier.end() || same->size != size) continue;
    for (int rank = 0; rank < kept.size(); ++rank) {
      if (after.coordinate(axis, GlobalRank(rank)) != before.coordinate(axis, kept[rank]))
        return axis;
    }
  }
  return std::nullopt;
}

}  // namespace

void check_spares(const Spec& spec, int world_size) {
  const int spares = spec.runtime.spares.value_or(0);
  const SourceLocation where = spec.where("runtime.spares");
  if (spares < 0 || spares > kMaxWorldSize - world_size) {
    throw SpecError(where,
                    fmt::format("a job of {} ranks cannot have {} spares", world_size, spares),
                    fmt::format("use from 0 to {}", kMaxWorldSize - world_size));
  }
  if (spec.runtime.spares && spec.runtime.cpu_backend == RuntimeSpec::CpuBackend::kMpi) {
    throw SpecError(where, "MPI cannot go on after one of its processes is lost",
                    "leave cpu_backend or spares out");
  }
}

Placement planned_sites(const Plan& plan) {
  return planned_placement(plan.spec(), plan.process_count()).completed(plan.process_count());
}

Placement packed_sites(const Plan& plan, const Placement& sites) {
  if (plan.process_count() == plan.world_size()) return plan.pack(sites);
  const auto moved = plan.pack(sites.among(Ranks::range(0, plan.world_size()))).launcher_ranks;
  if (!moved) return sites;
  std::vector<int> order = moved->to_vector();
  while (std::ssize(order) < plan.process_count()) order.push_back(static_cast<int>(order.size()));
  return sites.reordered(Ranks(std::move(order)));
}

std::vector<int> choose_spares(const Placement& sites, const std::vector<int>& processes,
                               const std::vector<int>& lost, std::vector<int> spares) {
  const auto node = [&](int process) { return sites.nodes.value().of(GlobalRank(process)); };
  const auto domain = [&](int process) { return sites.domains.value().of(GlobalRank(process)); };
  std::map<int, int> free_on;  // by node, as are the next two
  std::map<int, int> lost_on;
  std::map<int, int> successor;
  for (const int spare : spares) ++free_on[node(spare)];
  for (const int rank : lost) ++lost_on[node(processes[rank])];

  std::vector<int> chosen;
  for (const int rank : lost) {
    if (spares.empty()) break;
    const int home = node(processes[rank]);
    const auto merit = [&](int spare) {
      const int there = node(spare);
      const bool follows = successor.contains(home) && successor[home] == there;
      return std::tuple(there == home, follows, domain(spare) == domain(processes[rank]),
                        free_on[there] >= lost_on[home], -free_on[there]);
    };
    const auto best = std::ranges::max_element(spares, {}, merit);
    --free_on[successor[home] = node(*best)];
    --lost_on[home];
    chosen.push_back(*best);
    spares.erase(best);
  }
  return chosen;
}

std::optional<std::string> broken_within(const Plan& plan, const Placement& real,
                                         const std::vector<int>& ranks) {
  for (const std::string& name : plan.group_names()) {
    const std::optional<Boundary> boundary = plan.options(name).boundary();
    for (const int rank : boundary ? ranks : std::vector<int>()) {
      const std::optional<Ranks> members = plan.group_of(name, GlobalRank(rank));
      if (const auto crossing = members ? find_crossing(*members, real, *boundary) : std::nullopt)
        return fmt::format("{} must stay within a {}, but {}", name, name_of(*boundary), *crossing);
    }
  }
  return std::nullopt;
}

void check_shrinkable(const Plan& plan, const std::string& axis) {
  const auto refuse = [&](const std::string& why) {
    throw ArgumentError(fmt::format("shrink({}): {}", quote(axis), why));
  };
  if (!plan.mesh_names().empty())
    refuse("it needs a spec with one `mesh`, but this spec has `meshes`");
  if (plan.spec().runtime.cpu_backend == RuntimeSpec::CpuBackend::kMpi)
    refuse("MPI cannot go on after one of its processes is lost; leave cpu_backend out");
  const Mesh& mesh = plan.mesh();
  std::vector<std::string> axes;
  for (const auto& [name, size] : mesh.axes()) {
    if (mesh.is_megatrons() ? name == "dp" : name != mesh.grids().stage_axis())
      axes.push_back(name);
  }
  if (std::ranges::count(axes, axis) == 0)
    refuse("the mesh has no replicas along such an axis; " + suggest(axis, axes));
}

Ranks whole_replicas(const Plan& plan, const std::string& axis, const std::vector<int>& lost) {
  const Mesh& mesh = plan.mesh();
  const std::vector<Mesh::Axis> axes = mesh.axes();
  const int size = std::ranges::find(axes, axis, &Mesh::Axis::name)->size;
  std::string why_not = fmt::format("every replica along {} has lost a rank", axis);
  for (int together = 1; together <= size; ++together) {
    if (size % together != 0) continue;
    std::set<int> broken;
    for (const int rank : lost) broken.insert(mesh.coordinate(axis, GlobalRank(rank)) / together);
    std::vector<int> kept;
    for (const GlobalRank rank : mesh.ranks()) {
      if (!broken.contains(mesh.coordinate(axis, rank) / together)) kept.push_back(rank.value());
    }
    if (kept.empty()) continue;
    Ranks ranks(std::move(kept));
    try {
      const auto moved = moved_axis(mesh, plan_among(plan, ranks).mesh(), ranks);
      if (!moved) return ranks;
      why_not = fmt::format("without the broken replicas, ranks would move along {}", *moved);
    } catch (const SpecError& error) {
      why_not = fmt::format("the spec does not fit the {} ranks that are left: {}", ranks.size(),
                            error.what());
    }
  }
  throw Error(why_not);
}

Plan plan_among(const Plan& plan, const Ranks& kept) {
  if (kept.size() == plan.world_size()) return plan;
  Spec spec = plan.spec();
  spec.world_size = kept.size();
  spec.cluster = {};  // Its sizes describe the job as it was launched.
  for (const auto& [axis, size] : plan.mesh().axes()) {
    std::set<int> left;
    for (const GlobalRank rank : kept) left.insert(plan.mesh().coordinate(axis, rank));
    if (std::ssize(left) < size) resize_axis(spec.mesh, axis, static_cast<int>(left.size()));
  }
  for (GroupSpec& group : spec.groups) {
    if (group.ranks) renumber_lists(*group.ranks, kept);
  }
  std::erase_if(spec.groups,
                [](const GroupSpec& group) { return group.ranks && group.ranks->empty(); });
  return {std::move(spec), plan.placement().completed(plan.world_size()).among(kept)};
}

}  // namespace rankmesh::detail
