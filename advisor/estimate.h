#pragma once

#include "rankmesh/advisor/memory.h"
#include "rankmesh/advisor/step_time.h"

namespace rankmesh::advisor {

/// What the advisor predicts for one layout.
struct Estimate {
  Layout layout;
  PipelineMemory memory;
  StepTime time;
  bool fits = false;
};

inline Estimate estimate(const Workload& workload, const Layout& layout, const Pipeline& pipeline) {
  const PipelineMemory memory = predict_memory(workload, layout, pipeline);
  return {layout, memory, predict_step_time(workload, layout, pipeline),
          fits(memory.fullest, workload.gpu)};
}

/// Like the above, with the layers assigned to stages as the framework would assign them.
inline Estimate estimate(const Workload& workload, const Layout& layout) {
  return estimate(workload, layout, Pipeline::of(workload, layout.pp, layout.vpp));
}

/// Returns the tokens that the whole job trains on in a second.
inline double tokens_per_second(const Workload& workload, const Estimate& estimate) {
  return static_cast<double>(workload.global_batch) * workload.seq_length / estimate.time.total();
}

}  // namespace rankmesh::advisor
