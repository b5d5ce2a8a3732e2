#pragma once

#include <atomic>
#include <span>
#include <thread>

#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#include <torch/version.h>

#include "rankmesh/comm/core/communicator.h"

namespace rankmesh::detail {

/// The ProcessGroupNCCL of one communicator, which Group launches on and torch() hands out.
///
/// What a framework calls on it goes to the front, the backend that turns calls into a group's
/// tasks. Those come back as primitives, to launch(), and only then reach the base class. The rest,
/// such as memory pools and the flight recorder, is the base class's own.
///
/// libtorch's watchdog is stopped: after an error it ends the process, even if the program has
/// handled it. The group keeps the deadlines, and retire() does the watchdog's bookkeeping.
class NcclBackend final : public c10d::ProcessGroupNCCL {
 public:
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  /// Connects nothing.
  explicit NcclBackend(const CommunicatorSpec& spec);

  // For the communicator.

  /// Those that are NCCL's, before it connects.
  void take_options(const Backend::Options& options);
  void set_front(c10d::Backend& front);
  /// Blocks until every member has called it.
  void connect(const c10::intrusive_ptr<c10d::Store>& store);
  /// One NCCL launch, on stream() or, unless `async`, on the current stream. One thread at a time.
  c10::intrusive_ptr<WorkNCCL> launch(std::span<const Primitive> primitives, bool async);
  [[nodiscard]] c10::cuda::CUDAStream stream() const { return ncclStreams_.begin()->second; }
  /// Enters work that has succeeded in the flight recorder, and runs the completion hook.
  void retire(const WorkNCCL& work);
  /// Timing that someone else has switched on stays on.
  void set_timing(bool on) {
    if (on != timing_is_ours_ && on != enableTiming_) enableTiming_ = timing_is_ours_ = on;
  }
  [[nodiscard]] bool waits_block_host() const { return waits_block_host_; }
  [[nodiscard]] c10d::ErrorHandlingMode error_handling() const { return asyncErrorHandling_; }

  // For frameworks.

  /// Connects a group of one, which needs a communicator only to hand it out.
  void connect_if_alone();
  void eagerConnectSingleDevice(at::Device device) override;
  c10::intrusive_ptr<Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                    const std::vector<int>& ranks,
                                    const c10::intrusive_ptr<Backend::Options>& options) override;
  void setTimeout(Duration timeout) override { front_->setTimeout(timeout); }
  c10d::ErrorType getError() override;
  void abort() override { front_->abort(); }
  void shutdown() override { front_->shutdown(); }

  void startCoalescing() override {
    launching() ? ProcessGroupNCCL::startCoalescing() : front_->startCoalescing();
  }
  WorkPtr endCoalescing() override {
    return launching() ? ProcessGroupNCCL::endCoalescing() : front_->endCoalescing();
  }

  // NOLINTBEGIN(bugprone-macro-parentheses, bugprone-parent-virtual-call)
#define RANKMESH_ROUTE(method, parameters, arguments)                                   \
  WorkPtr method parameters override {                                                  \
    return launching() ? ProcessGroupNCCL::method arguments : front_->method arguments; \
  }
#define RANKMESH_IN_PLACE(method, Options) \
  RANKMESH_ROUTE(method, (Tensors & tensors, const c10d::Options& options), (tensors, options))
#define RANKMESH_INTO(method, Output, Input, Options)                                    \
  RANKMESH_ROUTE(method, (Output & output, Input & input, const c10d::Options& options), \
                 (output, input, options))
#define RANKMESH_ALL_TO_ALL(method)                                                                \
  RANKMESH_ROUTE(method,                                                                           \
                 (at::Tensor & output, at::Tensor & input, Shape & recv_sizes, Shape & send_sizes, \
                  const c10d::AllToAllOptions& options),                                           \
                 (output, input, recv_sizes, send_sizes, options))

  RANKMESH_IN_PLACE(broadcast, BroadcastOptions)
  RANKMESH_IN_PLACE(allreduce, AllreduceOptions)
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
  RANKMESH_ROUTE(barrier, (const c10d::BarrierOptions& options), (options))
  RANKMESH_ROUTE(send, (Tensors & tensors, int to, int tag), (tensors, to, tag))
  RANKMESH_ROUTE(recv, (Tensors & tensors, int from, int tag), (tensors, from, tag))
#if TORCH_VERSION_MINOR >= 14
  RANKMESH_INTO(all_gather_single, at::Tensor, at::Tensor, AllgatherOptions)
  RANKMESH_INTO(all_gather_single_coalesced, Tensors, Tensors, AllgatherOptions)
  RANKMESH_INTO(reduce_scatter_single, at::Tensor, at::Tensor, ReduceScatterOptions)
  RANKMESH_INTO(reduce_scatter_single_coalesced, Tensors, Tensors, ReduceScatterOptions)
  RANKMESH_ALL_TO_ALL(all_to_all_single)
  RANKMESH_INTO(gather_single, at::Tensor, at::Tensor, GatherOptions)
#endif

#undef RANKMESH_ALL_TO_ALL
#undef RANKMESH_INTO
#undef RANKMESH_IN_PLACE
#undef RANKMESH_ROUTE
  // NOLINTEND(bugprone-macro-parentheses, bugprone-parent-virtual-call)

 protected:
  /// The base class returns no work for a launch on the current stream, but it makes one.
  c10::intrusive_ptr<WorkNCCL> initWork(at::Device& device, int rank, c10d::OpType type,
                                        bool is_transfer, const char* title, const Tensors& inputs,
                                        const Tensors& outputs, bool record) override;

 private:
  [[nodiscard]] bool launching() const { return launcher_ == std::this_thread::get_id(); }
  void launch_alike(std::span<const Primitive> primitives, bool async);
  void launch_mixed(std::span<const Primitive> primitives);

  at::Device device_;
  bool waits_block_host_;
  c10::intrusive_ptr<c10d::Backend> front_;
  std::atomic<std::thread::id> launcher_;
  c10::intrusive_ptr<WorkNCCL> last_work_;
  std::atomic<bool> timing_is_ours_ = false;
};

/// Whether launch() can put these on the current stream.
bool can_launch_in_stream(std::span<const Primitive> primitives);

}  // namespace rankmesh::detail
