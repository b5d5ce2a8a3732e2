#pragma once

#include "rankmesh/advisor/pipeline.h"
#include "rankmesh/advisor/workload.h"

namespace rankmesh::advisor {

inline constexpr double kGiB = 1 << 30;

/// The bytes that one GPU holds at its peak.
struct Memory {
  double weights = 0;
  double gradients = 0;
  double optimizer = 0;
  double activations = 0;
  double temporary = 0;  ///< logits, gathered weights, workspaces and activations' gradients
  double fragmentation = 0;
  double nccl = 0;
  double context = 0;

  /// Returns what torch.cuda.max_memory_allocated() would report.
  [[nodiscard]] double allocated() const {
    return weights + gradients + optimizer + activations + temporary;
  }
  /// Returns how much memory the GPU must have.
  [[nodiscard]] double total() const { return allocated() + fragmentation + nccl + context; }
};

struct PipelineMemory {
  Memory fullest;
  int fullest_stage = 0;
  /// The allocated peaks of the first stage and of the last, which are those that programs log.
  double first_allocated = 0;
  double last_allocated = 0;
};

/// Predicts the memory of a 1F1B schedule, which is interleaved if vpp is above 1. Experts are
/// taken to get equal numbers of tokens.
PipelineMemory predict_memory(const Workload& workload, const Layout& layout,
                              const Pipeline& pipeline);

inline bool fits(const Memory& memory, const Gpu& gpu) {
  return memory.total() <= gpu.memory_gib * kGiB;
}

}  // namespace rankmesh::advisor
