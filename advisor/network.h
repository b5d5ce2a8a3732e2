#pragma once

#include "rankmesh/advisor/workload.h"

namespace rankmesh::advisor {

/// Predicts the seconds that collectives take in one kind of group.
class GroupLinks {
 public:
  /// The group has `size` members, whose ranks are `stride` apart in a job of `gpus` ranks.
  GroupLinks(const Workload& workload, int gpus, int size, int stride);

  /// `bytes` is the size of the whole tensor. A reduce-scatter takes as long.
  [[nodiscard]] double all_gather(double bytes) const;
  [[nodiscard]] double all_reduce(double bytes) const { return 2 * all_gather(bytes); }
  /// `bytes` is what each member holds, of which it keeps its own share.
  [[nodiscard]] double all_to_all(double bytes) const;
  /// Every member sends `bytes` to the next, over the slowest link between neighbours.
  [[nodiscard]] double send(double bytes) const;

 private:
  double size_;
  double near_;  // how many members share an NVLink domain
  double nvlink_;
  double network_;
  double latency_;
};

}  // namespace rankmesh::advisor
