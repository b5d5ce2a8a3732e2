#pragma once

#include <memory>
#include <thread>

#include "rankmesh/comm/backends/nccl/cuda_check.h"
#include "rankmesh/control/deadline.h"

namespace rankmesh::detail {

/// The CUDA graphs that hold a communicator's kernels. NCCL does not end it while one is left.
class CapturedGraphs {
 public:
  /// Whether the stream is being captured.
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

  /// CUDA reports the end of a graph a moment late.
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
