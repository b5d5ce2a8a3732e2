#pragma once

#include <string>
#include <vector>

#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// For a mesh whose sizes do not divide `world`: up to three changes with which it is valid,
/// smallest first, such as "{tp: 4, pp: 3}". Only sizes that the spec gives, and etp, are changed.
std::vector<std::string> nearest_sizes(const Spec& spec, int world);

}  // namespace rankmesh::detail
