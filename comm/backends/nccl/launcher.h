#pragma once

#include <bitset>
#include <memory>
#include <vector>

#include "rankmesh/comm/backends/nccl/graphs.h"
#include "rankmesh/comm/backends/nccl/work.h"

namespace rankmesh::detail {

/// Turns primitives into calls of NCCL's C API on one connected communicator. It does not use
/// torch's NCCL class, so it is the same for every release of torch. Any thread may call it.
class NcclLauncher {
 public:
  NcclLauncher(GroupInfo group, std::shared_ptr<NcclState> state)
      : group_(std::move(group)),
        size_(group_.size()),
        state_(std::move(state)),
        own_stream_(state_->stream.stream()),
        peer_was_used_(2UL * size_) {}

  /// Enqueues all the primitives as one launch. The communicator's device must be the current one.
  /// Throws GpuError if NCCL runs out of memory, PeerError if it fails otherwise, and AbortedError
  /// if the communicator is being closed.
  std::shared_ptr<DeviceWork> launch(const DeviceLaunch& launch);

  [[nodiscard]] const std::shared_ptr<NcclState>& state() const { return state_; }
  [[nodiscard]] bool is_in_a_graph() const { return graphs_.any_left(); }

 private:
  /// Notes the primitives as used, and returns whether NCCL may allocate buffers for them. It does
  /// so in the first launch of each kind, and in the first transfer to or from each peer.
  bool is_first_use(std::span<const Primitive> primitives);
  /// Does the part of a primitive that needs no NCCL call, such as copying the root's own piece.
  void prepare(const Primitive& primitive, cudaStream_t stream);
  void issue_all(std::span<const Primitive> primitives, cudaStream_t stream);
  ncclResult_t issue(const Primitive& primitive, cudaStream_t stream);
  ncclResult_t issue_reduction(const Primitive& primitive, cudaStream_t stream);
  void issue_rooted(const Primitive& primitive, cudaStream_t stream) const;
  ncclResult_t issue_all_to_all(const Primitive& primitive, cudaStream_t stream) const;

  const NcclApi& nccl_ = nccl_api();
  GroupInfo group_;
  int size_;
  std::shared_ptr<NcclState> state_;
  cudaStream_t own_stream_;
  CapturedGraphs graphs_;

  // NcclState::launching guards the members below.
  std::bitset<16> kind_was_used_;
  std::vector<bool> peer_was_used_;
  at::Tensor barrier_buffer_;
  std::vector<ncclRedOp_t> made_ops_;  // The PreMulSum operators of the launch in progress.
};

}  // namespace rankmesh::detail
