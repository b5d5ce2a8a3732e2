#pragma once

#include <algorithm>

#include "rankmesh/advisor/framework.h"
#include "rankmesh/advisor/gpu.h"
#include "rankmesh/advisor/layout.h"
#include "rankmesh/advisor/model.h"

namespace rankmesh::advisor {

/// Everything about a training job that does not depend on its layout.
struct Workload {
  Model model;
  Gpu gpu;
  Framework framework;
  int seq_length = 0;
  int global_batch = 0;  ///< in sequences

  /// Returns how many micro-batches each pipeline runs in a step.
  [[nodiscard]] int micro_batches(const Layout& layout) const {
    return std::max(1, global_batch / layout.dp / layout.micro_batch);
  }
  /// Returns how many tokens of one micro-batch a tensor-parallel group works on.
  [[nodiscard]] double tokens(const Layout& layout) const {
    return static_cast<double>(layout.micro_batch) * seq_length / layout.cp;
  }
  /// Returns how many of those tokens one GPU holds between the blocks of a layer.
  [[nodiscard]] double own_tokens(const Layout& layout) const {
    return tokens(layout) / (framework.recipe.sequence_parallel ? layout.tp : 1);
  }
  [[nodiscard]] bool runs_on(Framework::Kind kind) const { return framework.kind == kind; }
};

}  // namespace rankmesh::advisor
