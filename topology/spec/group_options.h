#pragma once

#include <string>

#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// The options of group `name`: its own entry's, then its list's, then the runtime's.
GroupOptions resolve_options(const Spec& spec, const std::string& name);

/// What is wrong with these options whichever group has them, if anything.
std::optional<std::string> problem_with_options(const GroupOptions& options);

}  // namespace rankmesh::detail
