#pragma once

#include <optional>
#include <string>

#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

/// A table of every kind of group or, given a rank, of that rank's place and groups.
void print_plan(const Plan& plan, std::optional<GlobalRank> rank);

/// {"world_size": N, "groups": {"tp": [[0, 1], ...], ...}}; given a rank, the lists that hold it.
void print_plan_json(const Plan& plan, std::optional<GlobalRank> rank);

/// The flags that give Megatron the same groups, on one line. Throws SpecError if there are none.
std::string megatron_args(const Plan& plan);

}  // namespace rankmesh::cli
