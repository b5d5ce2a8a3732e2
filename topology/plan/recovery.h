#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/plan.h"

/// What a plan becomes when ranks are lost.
namespace rankmesh::detail {

/// Throws SpecError if a job of this spec cannot have its `runtime.spares`.
void check_spares(const Spec& spec, int world_size);

/// Where the ranks and then the spares would run, as the launcher fills `cluster`'s nodes.
Placement planned_sites(const Plan& plan);
/// `sites` with the ranks numbered as Plan::pack chooses. The spares stay last.
Placement packed_sites(const Plan& plan, const Placement& sites);

/// For each of the `lost` ranks, the spare that takes its place, if enough are left: one of its
/// host or domain, or else one of the host that its neighbours' spares have. `sites` says where
/// each process runs, and `processes` which is which rank.
std::vector<int> choose_spares(const Placement& sites, const std::vector<int>& processes,
                               const std::vector<int>& lost, std::vector<int> spares);
/// A `within` that does not hold for the group of one of these ranks, if they all sit as in `real`.
std::optional<std::string> broken_within(const Plan& plan, const Placement& real,
                                         const std::vector<int>& ranks);

/// Throws ArgumentError unless the plan's mesh has replicas along `axis`.
void check_shrinkable(const Plan& plan, const std::string& axis);
/// The ranks of the replicas along `axis` that have lost none. Every rank must keep its place along
/// the other axes, so neighbouring replicas that share the experts go together. Throws Error, with
/// the reason, if no mesh is left.
Ranks whole_replicas(const Plan& plan, const std::string& axis, const std::vector<int>& lost);
/// The plan of these ranks alone, which must be whole replicas. Throws SpecError.
Plan plan_among(const Plan& plan, const Ranks& kept);

}  // namespace rankmesh::detail
