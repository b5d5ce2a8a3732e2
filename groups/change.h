#pragma once

#include <vector>

#include "rankmesh/topology/ranks.h"

namespace rankmesh {

/// Describes what a regroup or a shrink has done to the job. Every rank gets the same Change.
struct Change {
  /// The generation that the change began. A job starts in generation 0.
  int generation = 0;
  /// The ranks whose processes were lost, by the numbers that they had before the change.
  std::vector<GlobalRank> lost;
  /// Element `r` is the number that rank `r` had before the change. Only a shrink renumbers ranks.
  std::vector<GlobalRank> previous_ranks;

  bool operator==(const Change&) const = default;
};

}  // namespace rankmesh
