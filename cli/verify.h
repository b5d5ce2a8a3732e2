#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/comm/group.h"

namespace rankmesh::cli {

/// Runs every collective on values that are right only if the group has exactly `members`, in that
/// order. Every member calls it. Returns the first operation that gave this rank a wrong result.
std::optional<std::string> verify(const Group& group, const std::vector<int>& members,
                                  GlobalRank self, bool with_links);

}  // namespace rankmesh::cli
