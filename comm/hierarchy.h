#pragma once

#include <vector>

#include "rankmesh/comm/group.h"

namespace rankmesh {

/// Runs a collective as one step on each of several levels of groups, so that most of the data
/// stays within the inner levels, where the links are fastest.
///
/// The levels are listed innermost first. Examples are `pgs.hcp()`, the levels of a split,
/// `{pgs.node(), pgs.cross_node()}` and `{pgs.domain(), pgs.cross_domain()}`. Together they span
/// one *flat group*, which in these examples is cp, the group that was split, or the world. Each
/// result equals the one that the flat group would give, in the same order.
///
/// A call is a collective on every level, so Group's rules on order, threads and errors apply.
class Hierarchy {
 public:
  /// Every rank of the flat group must construct the hierarchy. Do so once, because it
  /// communicates. If the levels do not form a grid, as when nodes have unequal numbers of ranks,
  /// every rank throws MismatchError.
  explicit Hierarchy(std::vector<Group> levels);

  /// Returns the members of the flat group, in the order that results follow.
  [[nodiscard]] const Ranks& ranks() const { return ranks_; }

  /// Works like Group::all_reduce(), except that a timeout applies to each level's step.
  void all_reduce(const at::Tensor& tensor, const ReduceOptions& options = {}) const;
  /// Works like Group::all_gather(), except that a timeout applies to each level's step.
  at::Tensor all_gather(const at::Tensor& tensor, const AllGatherOptions& options = {}) const;
  /// Works like Group::reduce_scatter(), except that a timeout applies to each level's step, and
  /// that the shares must be equal, so `options.sizes` must be empty.
  at::Tensor reduce_scatter(const at::Tensor& tensor,
                            const ReduceScatterOptions& options = {}) const;

 private:
  std::vector<Group> levels_;
  Ranks ranks_;
  /// The members in the order in which the steps stack their parts, in which the innermost level
  /// varies slowest.
  Ranks stacked_;
};

}  // namespace rankmesh
