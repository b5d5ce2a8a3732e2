#pragma once

#include <torch/version.h>

#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include "rankmesh/comm/backends/nccl/torch_class_old.h"
#else
#include "rankmesh/comm/backends/nccl/torch_class_new.h"
#endif

#include "rankmesh/comm/backends/common/c10d_collectives.h"
#include "rankmesh/comm/core/device_communicator.h"

namespace rankmesh::detail {

/// The object that `group.torch()._get_backend(cuda)` returns. It is an instance of torch's own
/// NCCL class, because frameworks expect one.
///
/// The base class owns the communicator, and provides the features that need nothing else, such as
/// memory pools and symmetric memory. It never launches a kernel. Every method that would
/// communicate, or change the communicator, is forwarded to the *front*: the c10d backend from
/// comm/torch/backend.h, which turns a framework's calls into the group's.
class TorchNcclBackend final : public TorchNccl {
 public:
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  /// Does not connect. The members will later find one another through `store`. Throws SetupError
  /// if the options or the environment ask for something that is not supported.
  TorchNcclBackend(const CommunicatorSpec& spec, const c10::intrusive_ptr<c10d::Store>& store);

  // Our communicator calls these.

  [[nodiscard]] Options& options() { return static_cast<Options&>(*getBackendOptions()); }
  /// Copies NCCL's options from `given`, if it has any. They take effect only before connect().
  void take_options(const Backend::Options& given);
  void set_front(c10d::Backend& front);
  [[nodiscard]] c10d::Backend& front() const { return *front_; }
  /// Creates NCCL's communicator, and returns it. Blocks until every member has called it.
  ncclComm_t connect();

  // Frameworks call these, through torch.

  /// Connects a group of one, and does nothing for a larger group. Our own calls need no
  /// communicator there, but a framework may ask for it.
  void connect_if_alone();
  void eagerConnectSingleDevice(at::Device device) override;
  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                    const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Backend::Options>& options) override;
  [[nodiscard]] bool is_connected() { return Base::isInitialized(); }  // NOLINT(*-virtual-call)
#if TORCH_VERSION_MINOR >= 15
  /// torch checks this before a split. Our split needs no communicator, so it is always true.
  bool isInitialized() override { return true; }
#endif
  /// The base class may call this while it connects a link, and a link has no front.
  c10d::ErrorType getError() override {
    return front_ ? front_->getError() : c10d::ErrorType::SUCCESS;
  }

  // NOLINTBEGIN(bugprone-macro-parentheses)
#define RANKMESH_FORWARD(Result, method, parameters, arguments) \
  Result method parameters override { return front_->method arguments; }
#define RANKMESH_ASK(method) \
  bool method() const override { return front_ && front_->method(); }
#define RANKMESH_TO_FRONT(method, parameters, tensors, ...) \
  RANKMESH_FORWARD(WorkPtr, method, parameters, (__VA_ARGS__))

  RANKMESH_COLLECTIVES(RANKMESH_TO_FRONT)
  RANKMESH_COLLECTIVES_BY_OLD_NAMES(RANKMESH_TO_FRONT)
  RANKMESH_IN_PLACE(RANKMESH_TO_FRONT, allreduce_sparse, AllreduceOptions)
  RANKMESH_INTO(RANKMESH_TO_FRONT, allgather_coalesced, std::vector<Tensors>, Tensors,
                AllgatherOptions)
  RANKMESH_FORWARD(WorkPtr, barrier, (const c10d::BarrierOptions& options), (options))
  RANKMESH_FORWARD(void, monitoredBarrier, (const c10d::BarrierOptions& options, bool all),
                   (options, all))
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
  RANKMESH_COLLECTIVES_BY_NEW_NAMES(RANKMESH_TO_FRONT)
  RANKMESH_INTO(RANKMESH_TO_FRONT, gather_single, at::Tensor, at::Tensor, GatherOptions)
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

#undef RANKMESH_TO_FRONT
#undef RANKMESH_ASK
#undef RANKMESH_FORWARD
  // NOLINTEND(bugprone-macro-parentheses)

 private:
  at::Device own_device_;
  c10::intrusive_ptr<c10d::Backend> front_;
};

}  // namespace rankmesh::detail
