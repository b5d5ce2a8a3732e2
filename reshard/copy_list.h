#pragma once

#include <functional>
#include <map>
#include <utility>

#include "rankmesh/comm/core/gpu_memory.h"

namespace rankmesh::detail::reshard {

/// Copies that may run in any order. On a GPU a launch costs more than copying a small tensor does,
/// so contiguous tensors share kernels, and a list that is used again launches the rest as one
/// graph.
class CopyList {
 public:
  /// The copy casts, and goes between devices, where necessary.
  void add(at::Tensor to, at::Tensor from);

  /// Enqueues the copies on the current stream. `memory` is null for a list that is used only once.
  void run(const GpuMemory* memory = nullptr);

 private:
  struct Copies {
    void run_each() const;

    Tensors to;
    Tensors from;
  };

  std::map<std::pair<at::ScalarType, at::ScalarType>, Copies> contiguous_;
  Copies strided_;
  Copies with_cpu_;
  bool has_run_ = false;
  std::function<void()> fused_strided_;
};

}  // namespace rankmesh::detail::reshard
