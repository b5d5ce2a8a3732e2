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

  /// `bytes` is what each member holds, of which it keeps its own share. If that holds several
  /// `copies` of each token, those for one domain cross the network as one.
  [[nodiscard]] double all_to_all(double bytes, int copies = 1) const;
  /// Every member sends `bytes` to the next, over the slowest link between neighbours.
  [[nodiscard]] double send(double bytes) const;

 private:
  double size_;
  double near_;  // how many members share an NVLink domain
  double nvlink_;
  double network_;
  double latency_;  // of one step
  double fixed_;
};

/// Returns the host's extra time to launch a collective among `size` of a job's `gpus`. It is 0 on
/// a healthy cluster.
double slow_call_us(const Workload& workload, int gpus, int size);

}  // namespace rankmesh::advisor
