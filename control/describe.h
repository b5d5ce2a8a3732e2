#pragma once

#include <functional>
#include <string>
#include <vector>

#include "rankmesh/topology/ranks.h"

namespace rankmesh::detail {

/// "rank 5 (tp 1, pp 1)"
using DescribeRank = std::function<std::string(GlobalRank)>;

/// "rank 5", where there is no mesh.
inline std::string describe_plainly(GlobalRank rank) {
  return "rank " + std::to_string(rank.value());
}

/// "rank 5 (tp 1, pp 1)", or "ranks [5, 7]".
inline std::string describe_all(const std::vector<GlobalRank>& ranks,
                                const DescribeRank& describe) {
  if (ranks.size() == 1) return describe(ranks.front());
  return "ranks " + Ranks(std::vector<int>(ranks.begin(), ranks.end())).to_string();
}

}  // namespace rankmesh::detail
