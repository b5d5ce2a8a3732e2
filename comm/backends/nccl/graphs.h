#pragma once

#include <memory>
#include <thread>

#include "rankmesh/comm/backends/nccl/work.h"
#include "rankmesh/control/deadline.h"

namespace rankmesh::detail {

/// Tracks whether any CUDA graph holds kernels of a communicator. NCCL cannot destroy the
/// communicator while such a graph exists.
class CapturedGraphs {
 public:
  /// Returns whether `stream` is being captured. If so, the graph is counted until it is destroyed.
  bool note_if_capturing(cudaStream_t stream) {
    cudaStreamCaptureStatus status{};
    cudaGraph_t graph = nullptr;
    check_cuda(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
    if (status != cudaStreamCaptureStatusActive) return status != cudaStreamCaptureStatusNone;
    cudaUserObject_t share = nullptr;
    const auto drop = [](void* held) { delete static_cast<Share*>(held); };
    check_cuda(
        cudaUserObjectCreate(&share, new Share(share_), drop, 1, cudaUserObjectNoDestructorSync));
    check_cuda(cudaGraphRetainUserObject(graph, share, 1, cudaGraphUserObjectMove));
    return true;
  }

  /// Returns whether any such graph still exists. It waits up to 50 ms before it says yes, because
  /// CUDA reports the destruction of a graph with a short delay.
  [[nodiscard]] bool any_left() const {
    for (const Deadline patience(Duration(50)); share_.use_count() > 1 && !patience.expired();)
      std::this_thread::sleep_for(Duration(1));
    return share_.use_count() > 1;
  }

 private:
  using Share = std::shared_ptr<int>;
  Share share_ = std::make_shared<int>();
};

}  // namespace rankmesh::detail
