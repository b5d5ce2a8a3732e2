#pragma once

#include <optional>
#include <string>

#include "rankmesh/topology/base/group_rule.h"
#include "rankmesh/topology/placement.h"

namespace rankmesh::detail {

/// "node 1 (gpu07)", or "node 1" if it is only planned.
std::string describe_part(const Placement& placement, Boundary boundary, int part);

/// A sentence to add to a fix, if a live job may just not know of its domains. Otherwise empty.
std::string unknown_domains_hint(const Placement& placement, Boundary boundary);

/// "the group [0, 8] has rank 0 on node 0 (a) and rank 8 on node 1 (b)", if the group crosses the
/// boundary. Nothing, too, if that is not known.
std::optional<std::string> find_crossing(const Ranks& members, const Placement& placement,
                                         Boundary boundary);
/// The same for any of a rule's groups.
std::optional<std::string> find_crossing(const GroupRule& rule, const Placement& placement,
                                         Boundary boundary);

}  // namespace rankmesh::detail
