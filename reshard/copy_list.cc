#include "rankmesh/reshard/copy_list.h"

#include "rankmesh/comm/core/primitive.h"
#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/comm/ops/buffers.h"

namespace rankmesh::detail::reshard {

namespace {

/// Returns the dtype in which to copy bytes. The fused kernel loads four elements at a time, so
/// with 32-bit elements it uses the GPU's widest loads.
at::ScalarType word_for(const at::Tensor& to, const at::Tensor& from) {
  const auto is_made_of_words = [](const at::Tensor& tensor) {
    const std::uintptr_t bits = tensor.nbytes() | (tensor.storage_offset() * tensor.itemsize()) |
                                reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
    return bits % sizeof(std::int32_t) == 0;
  };
  return is_made_of_words(to) && is_made_of_words(from) ? at::kInt : at::kByte;
}

}  // namespace

void CopyList::add(at::Tensor to, at::Tensor from) {
  if (to.numel() == 0 || to.const_data_ptr() == from.const_data_ptr()) return;
  Copies* copies = &strided_;
  if (to.is_cpu() || from.is_cpu()) {
    copies = &with_cpu_;
  } else if (ops::is_packed(to) && ops::is_packed(from)) {
    const bool casts = to.scalar_type() != from.scalar_type();
    const at::ScalarType word = word_for(to, from);
    to = flat_view(to, casts ? to.scalar_type() : word);
    from = flat_view(from, casts ? from.scalar_type() : word);
    // The fused kernel casts among these dtypes in every release of torch.
    const auto is_common = [](const at::Tensor& tensor) {
      const at::ScalarType dtype = tensor.scalar_type();
      return dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf;
    };
    if (!casts || (is_common(to) && is_common(from)))
      copies = &contiguous_[{to.scalar_type(), from.scalar_type()}];
  }
  copies->to.push_back(std::move(to));
  copies->from.push_back(std::move(from));
}

void CopyList::run(const GpuMemory* memory) {
  constexpr std::size_t kFewestToFuse = 64;
  for (const auto& [_, copies] : contiguous_) torch_private::copy_all(copies.to, copies.from);
  // Making a graph costs more than one run does, and the first run also loads the kernels.
  if (std::exchange(has_run_, true) && memory != nullptr && !fused_strided_ &&
      strided_.to.size() >= kFewestToFuse)
    fused_strided_ = memory->fuse([&] { strided_.run_each(); });
  fused_strided_ ? fused_strided_() : strided_.run_each();
  with_cpu_.run_each();
}

void CopyList::Copies::run_each() const {
  for (std::size_t i = 0; i < to.size(); ++i) to[i].copy_(from[i]);
}

}  // namespace rankmesh::detail::reshard
