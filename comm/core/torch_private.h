#pragma once

#include <cstddef>
#include <utility>

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_zero.h>
#include <ATen/record_function.h>
#include <c10/core/impl/COW.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/version.h>

/// The private names of libtorch that we use: those in an `impl` or `detail` namespace, those that
/// begin with an underscore or with "unsafe", and protected members. A release of torch may change
/// any of them, and the compiler's error then points into this file and names the one that is gone.
/// tests/python/test_cpp_private_names.py fails if another source uses such a name.
///
/// The one exception is stopWatchdog(), in backends/nccl/torch_class_new.h, because only some
/// releases have its class.
namespace rankmesh::detail::torch_private {

/// Gives the devices and streams of one type of device, without naming CUDA.
using DeviceApi = c10::impl::VirtualGuardImpl;

/// Allocates a CPU tensor of bytes without going through the dispatcher.
inline at::Tensor empty_bytes(std::size_t count) {
  return at::detail::empty_cpu({static_cast<std::int64_t>(count)}, at::kByte);
}

/// Makes a contiguous view of a tensor's storage without going through the dispatcher. The `offset`
/// counts elements of `dtype` from the start of the storage.
inline at::Tensor view_of_storage(const at::Tensor& tensor, at::ScalarType dtype,
                                  at::IntArrayRef shape, std::int64_t offset) {
  at::Tensor view = at::detail::make_tensor<c10::TensorImpl>(
      c10::TensorImpl::VIEW, c10::Storage(tensor.storage()), tensor.key_set(),
      c10::scalarTypeToTypeMeta(dtype));
  view.unsafeGetTensorImpl()->set_sizes_contiguous(shape);
  view.unsafeGetTensorImpl()->set_storage_offset(offset);
  return view;
}

/// Returns a tensor with the same elements that does not keep their memory alive.
inline at::Tensor unowned_alias(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  c10::DataPtr memory(const_cast<void*>(storage.data()), tensor.device());
  at::Tensor alias = at::detail::make_tensor<c10::TensorImpl>(
      c10::TensorImpl::VIEW,
      c10::Storage(c10::Storage::use_byte_size_t(), storage.nbytes(), std::move(memory)),
      tensor.key_set(), tensor.dtype());
  alias.unsafeGetTensorImpl()->set_sizes_and_strides(tensor.sizes(), tensor.strides(),
                                                     tensor.storage_offset());
  return alias;
}

/// Returns whether the storage shares its memory with another until one of them is written.
inline bool is_copy_on_write(const c10::StorageImpl& storage) {
  return c10::impl::cow::is_cow_data_ptr(storage.data_ptr());
}

/// These copy or clear many tensors with a few kernels, if the tensors have one dtype and are
/// contiguous.
inline void copy_all(at::TensorList to, at::TensorList from) {
  at::_foreach_copy_(to, from);
}

inline void zero_all(at::TensorList tensors) {
  at::_foreach_zero_(tensors);
}

/// Returns what identifies a tensor's storage, or null if it has none. It also works on a tensor
/// whose storage torch refuses to hand out.
inline const c10::StorageImpl* storage_of(const at::TensorBase& tensor) {
  if (!tensor.defined() || !tensor.has_storage()) return nullptr;
  return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}

inline const c10::StorageImpl* storage_of(const c10::weak_intrusive_ptr<c10::StorageImpl>& weak) {
  return weak._unsafe_get_target();
}

/// Returns the storage of the tensor that a view was taken from.
inline const c10::StorageImpl* storage_of_base(const at::Tensor& view) {
  return storage_of(view._base());
}

inline bool has_python_object(const c10::StorageImpl& storage) {
  return storage.pyobj_slot()->load_pyobj() != nullptr;
}

inline bool shares_version_counter(const at::Tensor& tensor) {
  return !tensor.unsafeGetTensorImpl()->version_counter().unique();
}

/// Returns the indices and the values of a sparse tensor, which need not be coalesced.
inline std::pair<at::Tensor, at::Tensor> parts_of_sparse(const at::Tensor& sparse) {
  return {sparse._indices(), sparse._values()};
}

/// These start the collectives of a c10d backend that take one tensor for all the members' parts.
auto all_gather(auto& backend, at::Tensor& output, at::Tensor& input, const auto& options) {
  return backend._allgather_base(output, input, options);
}
auto reduce_scatter(auto& backend, at::Tensor& output, at::Tensor& input, const auto& options) {
  return backend._reduce_scatter_base(output, input, options);
}

/// Returns whether this thread is inside a dispatch mode or one of functorch's transforms.
inline bool is_in_dispatch_mode() {
  const c10::DispatchKeySet included = c10::impl::tls_local_dispatch_key_set().included_;
  return (included | c10::default_included_set) != c10::default_included_set;
}

/// While the result lives, this thread is outside all such modes and transforms.
[[nodiscard]] inline auto leave_dispatch_modes() {
  const auto keys = c10::impl::tls_local_dispatch_key_set();
  return c10::impl::ForceDispatchKeyGuard(keys.included_ & c10::default_included_set,
                                          keys.excluded_);
}

/// Lets a range of the profiler end on another thread than the one that began it.
inline void make_async(at::RecordFunction& range) {
  range._setAsync();
}

// The two classes below take their base as a parameter, so that this file needs no header of c10d.

/// Derive from this, with c10d::ProcessGroup as the `Base`, to reach its protected members.
template <typename Base>
class ProcessGroupAccess : public Base {
 public:
  using Base::Base;

  /// c10d has no setter for the store, and its getter is not virtual.
  void set_store(auto store) { this->store_ = std::move(store); }

 protected:
  auto& backends_by_type() { return this->backendTypeToBackend_; }
  [[nodiscard]] const auto& backends_by_type() const { return this->backendTypeToBackend_; }

  [[nodiscard]] bool has_hooks() const {
#if TORCH_VERSION_MINOR >= 14
    return !this->preHooks_.empty() || !this->postHooks_.empty();
#else
    return false;
#endif
  }
};

/// Derive from this, with c10d::ProcessGroupGloo as the `Base`, to reach its protected members.
template <typename Base>
class GlooAccess : public Base {
 public:
  using Base::Base;

 protected:
  /// Frees the group's sockets and its event thread. It then reports `threads` in its options.
  void disconnect(int threads) {
    this->contexts_.clear();
    this->options_->devices.clear();
    this->options_->threads = threads;
  }
};

}  // namespace rankmesh::detail::torch_private
