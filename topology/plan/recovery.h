#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/plan.h"

/// Works out how a plan changes when ranks are lost, either by replacing them with spares or by
/// shrinking the mesh.
namespace rankmesh::detail {

/// Throws SpecError if `runtime.spares` is out of range, or if the spec's backend cannot survive
/// the loss of a process.
void check_spares(const Spec& spec, int world_size);

/// Returns where every process would run, first the ranks and then the spares, if the launcher
/// filled the nodes that `cluster` describes in order.
Placement planned_sites(const Plan& plan);
/// Returns `sites`, the placement of every process, with the ranks renumbered by Plan::pack(). The
/// spares stay at the end.
Placement packed_sites(const Plan& plan, const Placement& sites);

/// Chooses a spare to replace each of the `lost` ranks, until the spares run out. It prefers a
/// spare on the lost rank's host, then one on the host that has replaced other ranks of that host,
/// and then one in the same domain. `sites` says where each process runs, and `processes` gives the
/// process of each rank.
std::vector<int> choose_spares(const Placement& sites, const std::vector<int>& processes,
                               const std::vector<int>& lost, std::vector<int> spares);
/// Checks the groups of `ranks` against the placement `real`. Returns a description of a `within`
/// that is violated, or nothing if all hold.
std::optional<std::string> broken_within(const Plan& plan, const Placement& real,
                                         const std::vector<int>& ranks);

/// Throws ArgumentError unless the job can shrink by dropping replicas along `axis`.
void check_shrinkable(const Plan& plan, const std::string& axis);
/// Returns the ranks of the replicas along `axis` that have not lost any rank. Every surviving rank
/// must keep its coordinates on the other axes, so neighbouring replicas that share experts are
/// dropped together. Throws Error, with the reason, if no valid mesh remains.
Ranks whole_replicas(const Plan& plan, const std::string& axis, const std::vector<int>& lost);
/// Returns the plan for a job of only the `kept` ranks, which must form whole replicas. Throws
/// SpecError if the spec does not fit them.
Plan plan_among(const Plan& plan, const Ranks& kept);

}  // namespace rankmesh::detail
