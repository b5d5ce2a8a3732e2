#pragma once

#include <algorithm>

#include <ATen/record_function.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/version.h>

#include "rankmesh/comm/backends/common/c10d_collectives.h"
#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/comm/types/options.h"

namespace rankmesh::detail {

/// A process group that passes plain CUDA tensors directly to its backend.
///
/// c10d sends every call through torch's dispatcher, which takes as long as the rest of a small
/// call, and whose kernel only calls the backend. So this class skips the dispatcher unless
/// something could observe the call there: a tensor subclass, a dispatch mode, autograd, the
/// profiler or one of c10d's hooks.
class DirectProcessGroup : public torch_private::ProcessGroupAccess<c10d::ProcessGroup> {
 public:
  using ProcessGroupAccess::ProcessGroupAccess;
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  // NOLINTBEGIN(bugprone-macro-parentheses)
#define RANKMESH_DIRECT(method, parameters, tensors, ...)                                        \
  WorkPtr method parameters override {                                                           \
    return is_direct tensors ? direct_->method(__VA_ARGS__) : ProcessGroup::method(__VA_ARGS__); \
  }

  RANKMESH_COLLECTIVES(RANKMESH_DIRECT)
#if TORCH_VERSION_MINOR >= 14
  RANKMESH_COLLECTIVES_BY_NEW_NAMES(RANKMESH_DIRECT)
#else
  RANKMESH_COLLECTIVES_BY_OLD_NAMES(RANKMESH_DIRECT)
#endif

#undef RANKMESH_DIRECT
  // NOLINTEND(bugprone-macro-parentheses)

  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    const bool on_gpu = !options.device || options.device->is_cuda();
    return on_gpu && is_direct() ? direct_->barrier(options) : ProcessGroup::barrier(options);
  }

 protected:
  /// Sets the backend for direct calls. Until it is set, every call goes through the dispatcher.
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
