#pragma once

#include <string>
#include <vector>

#include "rankmesh/topology/base/group_rule.h"

namespace rankmesh::detail {

/// The sets of ranks that some groups tie together: two that share a rank make one set.
class Ties {
 public:
  explicit Ties(int world_size);

  void add(const GroupRule& rule);
  void add(const Ties& other);

  /// Of the groups that tie anything.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  /// The lowest rank of the set that `rank` is in.
  [[nodiscard]] int first(int rank) const;
  /// Ascending, and in the order of their lowest ranks. A free rank is a set of one.
  [[nodiscard]] std::vector<std::vector<int>> sets() const;

 private:
  void tie(int one, int other);

  mutable std::vector<int> lower_;  // a rank of the same set, which only the lowest is itself
  std::vector<std::string> names_;
};

}  // namespace rankmesh::detail
