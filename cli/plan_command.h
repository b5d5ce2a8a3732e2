#pragma once

#include <optional>
#include <string>

#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

/// Implements `rankmesh plan`. It prints a table of every kind of group or, if `rank` is given,
/// that rank's coordinates and groups.
void print_plan(const Plan& plan, std::optional<GlobalRank> rank);

/// Prints the plan as {"world_size": N, "groups": {"tp": [[0, 1], ...], ...}}. If `rank` is given,
/// only the groups that hold it are listed. `estimate` is JSON text for a further key of that name.
void print_plan_json(const Plan& plan, std::optional<GlobalRank> rank,
                     const std::optional<std::string>& estimate);

/// Returns the flags that make Megatron build the same groups, on one line. Throws SpecError if no
/// flags can.
std::string megatron_args(const Plan& plan);

}  // namespace rankmesh::cli
