#pragma once

#include <memory>
#include <string>
#include <vector>

#include "rankmesh/topology/ranks.h"

namespace rankmesh {

/// A division of a job's ranks into disjoint parts, which are either its nodes or its domains.
///
/// Parts are numbered in the order of their lowest ranks. A method throws ArgumentError if a rank
/// or a part is out of range.
class Partition {
 public:
  /// Fills the parts one after another with `ranks_per_part` consecutive ranks each. The last part
  /// may have fewer. The cost does not depend on `world_size`.
  static Partition blocks(int world_size, int ranks_per_part);
  /// Puts rank r in the part called `names[r]`.
  static Partition by_names(const std::vector<std::string>& names);

  [[nodiscard]] int world_size() const { return world_size_; }
  /// Returns whether each part holds consecutive ranks, and all but the last hold equally many.
  [[nodiscard]] bool is_blocks() const { return !irregular_; }
  /// Returns the number of parts.
  [[nodiscard]] int count() const;
  /// Returns the part that holds `rank`.
  [[nodiscard]] int of(GlobalRank rank) const;
  /// Returns the rank's position among the ranks of its part.
  [[nodiscard]] int local_rank(GlobalRank rank) const;
  [[nodiscard]] Ranks members(int part) const;
  /// Returns the rank at this position in every part that is large enough, in the order of the
  /// parts.
  [[nodiscard]] Ranks with_local_rank(int local_rank) const;
  /// Returns the part's name. It is empty for a part that is only planned, and not yet a real host
  /// or domain.
  [[nodiscard]] std::string name(int part) const;

  /// Returns whether each of these parts lies inside a single part of `outer`.
  [[nodiscard]] bool nests_in(const Partition& outer) const;
  /// Returns the partition of `ranks` alone, which are renumbered from 0 in the order given.
  [[nodiscard]] Partition among(const Ranks& ranks) const;
  /// Like among() for `count` consecutive ranks from `first`, but cheaper if they begin on the
  /// boundary of a block.
  [[nodiscard]] Partition slice(int first, int count) const;

 private:
  struct Irregular;

  Partition(int world_size, int ranks_per_part);
  /// `part_of` gives each rank's part, and must number the parts in the order that they first
  /// appear.
  Partition(std::vector<int> part_of, std::vector<std::string> names);

  int world_size_;
  int ranks_per_part_;
  std::shared_ptr<const Irregular> irregular_;             // null for blocks
  std::shared_ptr<const std::vector<std::string>> names_;  // may be null
};

}  // namespace rankmesh
