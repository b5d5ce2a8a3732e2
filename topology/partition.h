#pragma once

#include <memory>
#include <string>
#include <vector>

#include "rankmesh/topology/ranks.h"

namespace rankmesh {

/// The ranks, divided into nodes or into domains. The parts are numbered in the order of their
/// lowest rank. A rank or a part out of range is an ArgumentError.
class Partition {
 public:
  /// Fills parts one after the other; the last may be short. Costs the same for any world.
  static Partition blocks(int world_size, int ranks_per_part);
  /// `names[r]` names the part of rank r.
  static Partition by_names(const std::vector<std::string>& names);

  [[nodiscard]] int world_size() const { return world_size_; }
  /// Whether parts are filled one after the other, with equally many ranks in all but the last.
  [[nodiscard]] bool is_blocks() const { return !irregular_; }
  [[nodiscard]] int count() const;
  [[nodiscard]] int of(GlobalRank rank) const;
  /// The rank's position among the ranks of its part.
  [[nodiscard]] int local_rank(GlobalRank rank) const;
  [[nodiscard]] Ranks members(int part) const;
  /// The rank with this local rank in every part that has one, in the order of the parts.
  [[nodiscard]] Ranks with_local_rank(int local_rank) const;
  /// Empty for a part that is only planned.
  [[nodiscard]] std::string name(int part) const;

  /// Whether each part lies inside one of `outer`'s.
  [[nodiscard]] bool nests_in(const Partition& outer) const;
  /// That of `ranks` alone, which are numbered anew in their order.
  [[nodiscard]] Partition among(const Ranks& ranks) const;
  /// The same for `count` ranks from `first` on, and cheaper where it keeps whole blocks.
  [[nodiscard]] Partition slice(int first, int count) const;

 private:
  struct Irregular;

  Partition(int world_size, int ranks_per_part);
  /// `part_of` numbers the parts as they first appear.
  Partition(std::vector<int> part_of, std::vector<std::string> names);

  int world_size_;
  int ranks_per_part_;
  std::shared_ptr<const Irregular> irregular_;             // null for blocks
  std::shared_ptr<const std::vector<std::string>> names_;  // may be null
};

}  // namespace rankmesh
