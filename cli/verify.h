#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/comm/group.h"

namespace rankmesh::cli {

/// Runs every collective on values that give the right results only if the group has exactly
/// `members`, in that order. `with_links` adds a send and a receive between neighbours. Every
/// member must call it. Returns the name of the first operation that gave this rank a wrong result,
/// or nothing if all were right.
std::optional<std::string> verify(const Group& group, const std::vector<int>& members,
                                  GlobalRank self, bool with_links);

}  // namespace rankmesh::cli
