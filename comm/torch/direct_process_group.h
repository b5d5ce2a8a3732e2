#pragma once

#include <algorithm>

#include <ATen/record_function.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/version.h>

#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/comm/types/options.h"

namespace rankmesh::detail {

/// A process group that hands plain CUDA tensors straight to its backend.
///
/// c10d sends every call through the dispatcher, which takes as long as the rest of a small call.
/// Its kernel then only calls the backend. So the dispatcher is skipped unless something could see
/// the call there: a tensor subclass, a dispatch mode, autograd, the profiler or one of c10d's
/// hooks.
class DirectProcessGroup : public torch_private::ProcessGroupAccess<c10d::ProcessGroup> {
 public:
  using ProcessGroupAccess::ProcessGroupAccess;
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;
  using Lists = std::vector<Tensors>;

  // NOLINTBEGIN(bugprone-macro-parentheses)
#define RANKMESH_DIRECT(method, parameters, tensors, ...)                                        \
  WorkPtr method parameters override {                                                           \
    return is_direct tensors ? direct_->method(__VA_ARGS__) : ProcessGroup::method(__VA_ARGS__); \
  }
#define RANKMESH_IN_PLACE(method, Options) \
  RANKMESH_DIRECT(method, (Tensors & all, const c10d::Options& options), (all), all, options)
#define RANKMESH_INTO(method, Output, Input, Options)                                     \
  RANKMESH_DIRECT(method, (Output & output, Input & input, const c10d::Options& options), \
                  (output, input), output, input, options)
#define RANKMESH_ALL_TO_ALL(method)                                             \
  RANKMESH_DIRECT(method,                                                       \
                  (at::Tensor & output, at::Tensor & input, Shape & recv_sizes, \
                   Shape & send_sizes, const c10d::AllToAllOptions& options),   \
                  (output, input), output, input, recv_sizes, send_sizes, options)

  RANKMESH_IN_PLACE(allreduce, AllreduceOptions)
  RANKMESH_IN_PLACE(allreduce_coalesced, AllreduceCoalescedOptions)
  RANKMESH_IN_PLACE(broadcast, BroadcastOptions)
  RANKMESH_IN_PLACE(reduce, ReduceOptions)
  RANKMESH_INTO(allgather, Lists, Tensors, AllgatherOptions)
  RANKMESH_INTO(reduce_scatter, Tensors, Lists, ReduceScatterOptions)
  RANKMESH_INTO(gather, Lists, Tensors, GatherOptions)
  RANKMESH_INTO(scatter, Tensors, Lists, ScatterOptions)
  RANKMESH_INTO(alltoall, Tensors, Tensors, AllToAllOptions)
  RANKMESH_DIRECT(send, (Tensors & all, int to, int tag), (all), all, to, tag)
  RANKMESH_DIRECT(recv, (Tensors & all, int from, int tag), (all), all, from, tag)
#if TORCH_VERSION_MINOR >= 14
  RANKMESH_INTO(all_gather_single, at::Tensor, at::Tensor, AllgatherOptions)
  RANKMESH_INTO(all_gather_single_coalesced, Tensors, Tensors, AllgatherOptions)
  RANKMESH_INTO(reduce_scatter_single, at::Tensor, at::Tensor, ReduceScatterOptions)
  RANKMESH_INTO(reduce_scatter_single_coalesced, Tensors, Tensors, ReduceScatterOptions)
  RANKMESH_ALL_TO_ALL(all_to_all_single)
#else
  RANKMESH_INTO(_allgather_base, at::Tensor, at::Tensor, AllgatherOptions)
  RANKMESH_INTO(allgather_into_tensor_coalesced, Tensors, Tensors, AllgatherOptions)
  RANKMESH_INTO(_reduce_scatter_base, at::Tensor, at::Tensor, ReduceScatterOptions)
  RANKMESH_INTO(reduce_scatter_tensor_coalesced, Tensors, Tensors, ReduceScatterOptions)
  RANKMESH_ALL_TO_ALL(alltoall_base)
#endif

#undef RANKMESH_ALL_TO_ALL
#undef RANKMESH_INTO
#undef RANKMESH_IN_PLACE
#undef RANKMESH_DIRECT
  // NOLINTEND(bugprone-macro-parentheses)

  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    const bool on_gpu = !options.device || options.device->is_cuda();
    return on_gpu && is_direct() ? direct_->barrier(options) : ProcessGroup::barrier(options);
  }

 protected:
  /// Until this is called, every call goes through the dispatcher.
  void set_cuda_backend(c10::intrusive_ptr<c10d::Backend> backend) { direct_ = std::move(backend); }

 private:
  static bool is_plain(const at::Tensor& tensor) {
    constexpr c10::DispatchKeySet kPlain = c10::DispatchKeySet(c10::DispatchKey::CUDA) |
                                           c10::DispatchKeySet(c10::DispatchKey::AutocastCUDA) |
                                           c10::autograd_dispatch_keyset_with_ADInplaceOrView;
    return tensor.defined() && (tensor.key_set() | kPlain) == kPlain && tensor.is_cuda() &&
           !(tensor.requires_grad() && c10::GradMode::is_enabled());
  }
  template <typename Item>
  static bool is_plain(const std::vector<Item>& items) {
    return std::ranges::all_of(items, [](const Item& item) { return is_plain(item); });
  }

  [[nodiscard]] bool is_direct(const auto&... tensors) const {
    return direct_ && !has_hooks() && (is_plain(tensors) && ...) &&
           !torch_private::is_in_dispatch_mode() &&
           !at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION) &&
           !c10d::allow_inflight_collective_as_graph_input();
  }

  c10::intrusive_ptr<c10d::Backend> direct_;
};

}  // namespace rankmesh::detail
