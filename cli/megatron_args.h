#pragma once

#include <string>

#include "rankmesh/topology/plan.h"

namespace rankmesh::cli {

/// The flags that give Megatron the same groups, on one line. Throws SpecError if there are none.
std::string megatron_args(const Plan& plan);

}  // namespace rankmesh::cli
