#pragma once

#include <string>

#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// Returns the options of the group `name`. Each comes from the group's own entry in `groups`, or
/// else from the entry of its list of levels, or else from `runtime`.
GroupOptions resolve_options(const Spec& spec, const std::string& name);

/// Returns the reason why these options are invalid for any group, or nothing if they are valid.
std::optional<std::string> problem_with_options(const GroupOptions& options);

}  // namespace rankmesh::detail
