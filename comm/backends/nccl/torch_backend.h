#pragma once

#include <torch/version.h>

#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include "rankmesh/comm/backends/nccl/torch_class_old.h"
#else
#include "rankmesh/comm/backends/nccl/torch_class_new.h"
#endif

#include "rankmesh/comm/core/device_communicator.h"

namespace rankmesh::detail {

/// What `group.torch()._get_backend(cuda)` returns: an object of torch's own NCCL class.
///
/// The base class owns the communicator, and serves what needs only that, such as memory pools and
/// symmetric memory. It never launches anything. Whatever would communicate or change the
/// communicator goes to the *front*, the backend that turns a framework's calls into the group's.
class TorchNcclBackend final : public TorchNccl {
 public:
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  /// Connects nothing. The members will find one another through `store`.
  TorchNcclBackend(const CommunicatorSpec& spec, const c10::intrusive_ptr<c10d::Store>& store);

  // For the communicator.

  [[nodiscard]] Options& options() { return static_cast<Options&>(*getBackendOptions()); }
  /// Those that are NCCL's, before it connects.
  void take_options(const Backend::Options& given);
  void set_front(c10d::Backend& front);
  [[nodiscard]] c10d::Backend& front() const { return *front_; }
  /// Blocks until every member has called it.
  ncclComm_t connect();

  // For frameworks.

  /// Connects a group of one, which needs a communicator only to hand it out.
  void connect_if_alone();
  void eagerConnectSingleDevice(at::Device device) override;
  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                    const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Backend::Options>& options) override;
  [[nodiscard]] bool is_connected() { return Base::isInitialized(); }  // NOLINT(*-virtual-call)
#if TORCH_VERSION_MINOR >= 15
  /// torch asks before a split, and ours needs no communicator.
  bool isInitialized() override { return true; }
#endif
  /// The base class may ask while it connects a link, which has no front.
  c10d::ErrorType getError() override {
    return front_ ? front_->getError() : c10d::ErrorType::SUCCESS;
  }

  // NOLINTBEGIN(bugprone-macro-parentheses)
#define RANKMESH_FORWARD(Result, method, parameters, arguments) \
  Result method parameters override { return front_->method arguments; }
#define RANKMESH_ASK(method) \
  bool method() const override { return front_ && front_->method(); }
#define RANKMESH_IN_PLACE(method, Options)                                             \
  RANKMESH_FORWARD(WorkPtr, method, (Tensors & tensors, const c10d::Options& options), \
                   (tensors, options))
#define RANKMESH_INTO(method, Output, Input, Options)                              \
  RANKMESH_FORWARD(WorkPtr, method,                                                \
                   (Output & output, Input & input, const c10d::Options& options), \
                   (output, input, options))
#define RANKMESH_ALL_TO_ALL(method)                                              \
  RANKMESH_FORWARD(WorkPtr, method,                                              \
                   (at::Tensor & output, at::Tensor & input, Shape & recv_sizes, \
                    Shape & send_sizes, const c10d::AllToAllOptions& options),   \
                   (output, input, recv_sizes, send_sizes, options))

  RANKMESH_IN_PLACE(broadcast, BroadcastOptions)
  RANKMESH_IN_PLACE(allreduce, AllreduceOptions)
  RANKMESH_IN_PLACE(allreduce_sparse, AllreduceOptions)
  RANKMESH_IN_PLACE(allreduce_coalesced, AllreduceCoalescedOptions)
  RANKMESH_IN_PLACE(reduce, ReduceOptions)
  RANKMESH_INTO(allgather, std::vector<Tensors>, Tensors, AllgatherOptions)
  RANKMESH_INTO(allgather_coalesced, std::vector<Tensors>, Tensors, AllgatherOptions)
  RANKMESH_INTO(_allgather_base, at::Tensor, at::Tensor, AllgatherOptions)
  RANKMESH_INTO(allgather_into_tensor_coalesced, Tensors, Tensors, AllgatherOptions)
  RANKMESH_INTO(reduce_scatter, Tensors, std::vector<Tensors>, ReduceScatterOptions)
  RANKMESH_INTO(_reduce_scatter_base, at::Tensor, at::Tensor, ReduceScatterOptions)
  RANKMESH_INTO(reduce_scatter_tensor_coalesced, Tensors, Tensors, ReduceScatterOptions)
  RANKMESH_INTO(gather, std::vector<Tensors>, Tensors, GatherOptions)
  RANKMESH_INTO(scatter, Tensors, std::vector<Tensors>, ScatterOptions)
  RANKMESH_INTO(alltoall, Tensors, Tensors, AllToAllOptions)
  RANKMESH_ALL_TO_ALL(alltoall_base)
  RANKMESH_FORWARD(WorkPtr, barrier, (const c10d::BarrierOptions& options), (options))
  RANKMESH_FORWARD(void, monitoredBarrier, (const c10d::BarrierOptions& options, bool all),
                   (options, all))
  RANKMESH_FORWARD(WorkPtr, send, (Tensors & tensors, int to, int tag), (tensors, to, tag))
  RANKMESH_FORWARD(WorkPtr, recv, (Tensors & tensors, int from, int tag), (tensors, from, tag))
  RANKMESH_FORWARD(WorkPtr, recvAnysource, (Tensors & tensors, int tag), (tensors, tag))
  RANKMESH_FORWARD(void, startCoalescing, (), ())
  RANKMESH_FORWARD(WorkPtr, endCoalescing, (), ())

  RANKMESH_FORWARD(void, abort, (), ())
  RANKMESH_FORWARD(void, shutdown, (), ())
  RANKMESH_FORWARD(void, setTimeout, (Duration timeout), (timeout))
  RANKMESH_FORWARD(void, enableCollectivesTiming, (), ())
  RANKMESH_FORWARD(void, waitForPendingWorks, (), ())
  RANKMESH_FORWARD(std::uint64_t, getSequenceNumberForGroup, (), ())
  RANKMESH_FORWARD(void, registerOnCompletionHook,
                   (std::function<void(std::shared_ptr<c10d::WorkInfo>)> && hook),
                   (std::move(hook)))
  RANKMESH_FORWARD(c10::intrusive_ptr<Backend>, shrink,
                   (const Shape& without, int flags,
                    const c10::intrusive_ptr<Backend::Options>& options),
                   (without, flags, options))
  RANKMESH_FORWARD(c10::intrusive_ptr<Backend>, merge,
                   (const c10::intrusive_ptr<c10d::Store>& store,
                    const c10::intrusive_ptr<Backend::Options>& options, const int& rank,
                    const int& size),
                   (store, options, rank, size))
  RANKMESH_ASK(supportsShrinking)
  RANKMESH_ASK(supportsTimeEstimation)
#if TORCH_VERSION_MINOR >= 12
  RANKMESH_FORWARD(void, suspend, (), ())
  RANKMESH_FORWARD(void, resume, (), ())
#endif
#if TORCH_VERSION_MINOR >= 14
  RANKMESH_INTO(all_gather_single, at::Tensor, at::Tensor, AllgatherOptions)
  RANKMESH_INTO(all_gather_single_coalesced, Tensors, Tensors, AllgatherOptions)
  RANKMESH_INTO(reduce_scatter_single, at::Tensor, at::Tensor, ReduceScatterOptions)
  RANKMESH_INTO(reduce_scatter_single_coalesced, Tensors, Tensors, ReduceScatterOptions)
  RANKMESH_ALL_TO_ALL(all_to_all_single)
  RANKMESH_INTO(gather_single, at::Tensor, at::Tensor, GatherOptions)
  RANKMESH_FORWARD(void, addEphemeralTimeout, (const Duration& extension), (extension))
  RANKMESH_FORWARD(void, registerAbortHook, (std::int64_t id, c10d::AbortHook hook),
                   (id, std::move(hook)))
  RANKMESH_FORWARD(void, unregisterAbortHook, (std::int64_t id), (id))
  RANKMESH_FORWARD(WorkPtr, reconfigure, (const c10d::ReconfigureOptions& options), (options))
  RANKMESH_FORWARD(c10::intrusive_ptr<c10d::Window>, new_window,
                   (const std::optional<at::Tensor>& tensor), (tensor))
  RANKMESH_ASK(supportsReconfigure)
  RANKMESH_ASK(supportsWindow)
#endif
#if TORCH_VERSION_MINOR >= 15
  RANKMESH_FORWARD(void, startTimeEstimate, (), ())
  RANKMESH_FORWARD(float, endTimeEstimate, (), ())
  RANKMESH_ASK(supportsAbortHooks)
#endif
#if TORCH_VERSION_MINOR >= 16
  RANKMESH_ASK(collectivesTimingEnabled)
#endif

#undef RANKMESH_ALL_TO_ALL
#undef RANKMESH_INTO
#undef RANKMESH_IN_PLACE
#undef RANKMESH_ASK
#undef RANKMESH_FORWARD
  // NOLINTEND(bugprone-macro-parentheses)

 private:
  at::Device own_device_;
  c10::intrusive_ptr<c10d::Backend> front_;
};

}  // namespace rankmesh::detail
