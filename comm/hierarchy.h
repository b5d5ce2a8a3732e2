#pragma once

#include <vector>

#include "rankmesh/comm/group.h"

namespace rankmesh {

/// Collectives over a list of levels, innermost first: `pgs.hcp()`, the levels of a split,
/// `{pgs.node(), pgs.cross_node()}` or `{pgs.domain(), pgs.cross_domain()}`. Most of the data stays
/// within the inner levels. Results equal those of the flat group (cp, the group that was split, or
/// the world), in the same order.
class Hierarchy {
 public:
  /// Every rank of the flat group constructs it, once. If the levels are no grid, as on nodes with
  /// unequal numbers of ranks, all get a MismatchError.
  explicit Hierarchy(std::vector<Group> levels);

  /// The flat group's members.
  [[nodiscard]] const Ranks& ranks() const { return ranks_; }

  /// As in Group. A timeout applies to each level's step, and shares are equal.
  void all_reduce(const at::Tensor& tensor, const ReduceOptions& options = {}) const;
  at::Tensor all_gather(const at::Tensor& tensor, const AllGatherOptions& options = {}) const;
  at::Tensor reduce_scatter(const at::Tensor& tensor,
                            const ReduceScatterOptions& options = {}) const;

 private:
  std::vector<Group> levels_;
  Ranks ranks_;
  /// The members with the innermost level slowest: the order in which the steps hold their parts.
  Ranks stacked_;
};

}  // namespace rankmesh
