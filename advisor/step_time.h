#pragma once

#include "rankmesh/advisor/pipeline.h"
#include "rankmesh/advisor/workload.h"

namespace rankmesh::advisor {

/// The seconds of one training step, as the stage that limits the pipeline spends them. A group's
/// communication counts only as far as it delays the computation.
struct StepTime {
  double compute = 0;
  double host = 0;  ///< the GPU waits for the host to launch work
  double tp = 0;
  double cp = 0;
  double ep = 0;  ///< with etp
  double pp = 0;
  double dp = 0;  ///< with the gradients of tied embeddings
  double bubble = 0;
  double optimizer = 0;

  [[nodiscard]] double total() const {
    return compute + host + tp + cp + ep + pp + dp + bubble + optimizer;
  }
};

StepTime predict_step_time(const Workload& workload, const Layout& layout,
                           const Pipeline& pipeline);

}  // namespace rankmesh::advisor
