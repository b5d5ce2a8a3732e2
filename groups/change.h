#pragma once

#include <vector>

#include "rankmesh/topology/ranks.h"

namespace rankmesh {

/// What a regroup or a shrink has done. It is the same on every rank.
struct Change {
  int generation = 0;
  /// The ranks whose processes were lost, by the numbers that they had.
  std::vector<GlobalRank> lost;
  /// By rank, the number that it had. Only a shrink changes any.
  std::vector<GlobalRank> previous_ranks;

  bool operator==(const Change&) const = default;
};

}  // namespace rankmesh
