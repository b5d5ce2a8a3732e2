#pragma once

#include "rankmesh/advisor/workload.h"

namespace rankmesh::advisor {

/// The seconds that one micro-batch spends in a part of the model, forward and backward.
/// Communication counts only as far as it delays the computation.
struct BlockTime {
  double compute = 0;
  double tp = 0;
  double cp = 0;
  double ep = 0;  ///< with etp
  /// The host's time to launch all of that, which runs beside the GPU's.
  double launch = 0;
  double stall = 0;  ///< the GPU waits for the host, however far ahead that was

  [[nodiscard]] double on_gpu() const { return compute + tp + cp + ep; }
  void add(const BlockTime& other, double count) {
    compute += count * other.compute;
    tp += count * other.tp;
    cp += count * other.cp;
    ep += count * other.ep;
    launch += count * other.launch;
    stall += count * other.stall;
  }
};

struct BlockTimes {
  BlockTime dense_layer;
  BlockTime expert_layer;
  BlockTime embedding;
  BlockTime head;
};

BlockTimes predict_block_times(const Workload& workload, const Layout& layout);

/// Returns how much a `transfer` delays the `computation` that it runs beside.
inline double exposed(const Workload& workload, double transfer, double computation) {
  const double hidden = std::min(transfer, computation);
  return transfer - (hidden * (1 - workload.framework.overheads.overlap_loss));
}

}  // namespace rankmesh::advisor
