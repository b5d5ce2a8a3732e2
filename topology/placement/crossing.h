#pragma once

#include <optional>
#include <string>

#include "rankmesh/topology/base/group_rule.h"
#include "rankmesh/topology/placement.h"

/// Finds groups that cross a boundary, which is to say that their members are in more than one node
/// or domain, and describes them for messages.
namespace rankmesh::detail {

/// Names a node or a domain, as in "node 1 (gpu07)". One that is only planned is just "node 1".
std::string describe_part(const Placement& placement, Boundary boundary, int part);

/// Returns a sentence to append to a fix, if the real cause may be that a running job does not know
/// its domains. Otherwise returns an empty string.
std::string unknown_domains_hint(const Placement& placement, Boundary boundary);

/// If the group crosses the boundary, returns a description such as "the group [0, 8] has rank 0 on
/// node 0 (a) and rank 8 on node 1 (b)". Returns nothing if it does not, or if the placement does
/// not know that boundary.
std::optional<std::string> find_crossing(const Ranks& members, const Placement& placement,
                                         Boundary boundary);
/// Like the above, for the first of a rule's groups that is found to cross.
std::optional<std::string> find_crossing(const GroupRule& rule, const Placement& placement,
                                         Boundary boundary);

}  // namespace rankmesh::detail
