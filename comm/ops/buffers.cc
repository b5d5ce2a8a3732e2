#include "rankmesh/comm/ops/buffers.h"

#include <algorithm>
#include <utility>

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

namespace rankmesh::detail::ops {
namespace {

at::Tensor flat_copy(const at::Tensor& tensor) {
  at::Tensor flat = at::empty({tensor.numel()}, tensor.options());
  flat.view(tensor.sizes()).copy_(tensor);
  return flat;
}

/// Returns the distance in memory, in elements, from the first element to one past the last.
std::int64_t extent(const at::Tensor& tensor) {
  if (tensor.is_contiguous()) return tensor.numel();
  std::int64_t last = 0;
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim)
    last += (tensor.size(dim) - 1) * tensor.stride(dim);
  return last + 1;
}

/// The address of the first element, and that of one past the last.
using Span = std::pair<std::uintptr_t, std::uintptr_t>;

Span span_of(const at::Tensor& tensor) {
  const auto start = reinterpret_cast<std::uintptr_t>(tensor.const_data_ptr());
  return {start, start + (extent(tensor) * tensor.itemsize())};
}

}  // namespace

std::optional<std::string> problem_with(const at::Tensor& tensor) {
  if (!tensor.defined()) return "the tensor is undefined";
  if (tensor.layout() != at::kStrided || tensor.is_quantized() || tensor.is_nested())
    return "sparse, quantized and nested tensors cannot be sent; convert it to a dense one";
  // A tensor with any other dispatch key may keep its values anywhere.
  using enum c10::DispatchKey;
  const c10::DispatchKeySet special =
      tensor.key_set() - c10::autograd_dispatch_keyset_with_ADInplaceOrView -
      c10::autocast_dispatch_keyset - c10::DispatchKeySet({Dense, Conjugate, Negative});
  if (special.has(Python)) {
    return "the tensor is of a subclass whose memory need not hold its values; pass a plain one, "
           "such as a DTensor's to_local(), or wait() of a functional collective's result";
  }
  if (const c10::DispatchKey key = special.highestFunctionalityKey(); key != Undefined)
    return c10::str("the tensor has the dispatch key ", key,
                    ", so its memory need not hold its values; pass a plain tensor");
  if (tensor.is_meta()) return "the tensor is on meta, and has no values";
  if (tensor.numel() > 0 &&
      (tensor.storage_offset() + extent(tensor)) * tensor.itemsize() > tensor.storage().nbytes())
    return "the tensor's storage has been freed or shrunk, as FSDP does between uses";
  return std::nullopt;
}

bool is_packed(const at::Tensor& tensor) {
  return tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg();
}

bool overlaps_itself(const at::Tensor& tensor) {
  if (tensor.numel() == 0 || tensor.is_non_overlapping_and_dense()) return false;
  if (tensor.numel() > extent(tensor)) return true;

  std::vector<std::pair<std::int64_t, std::int64_t>> strides_and_sizes;
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1) strides_and_sizes.emplace_back(tensor.stride(dim), tensor.size(dim));
  }
  std::ranges::sort(strides_and_sizes);
  std::int64_t reach = 0;
  const bool nested = std::ranges::all_of(strides_and_sizes, [&](const auto& dim) {
    return dim.first > std::exchange(reach, reach + (dim.first * (dim.second - 1)));
  });
  if (nested) return false;

  // The dimensions interleave, which only as_strided and unfold can cause. Check every offset.
  std::vector<std::int64_t> offsets = {0};
  for (const auto& [stride, size] : strides_and_sizes) {
    const std::size_t inner = offsets.size();
    for (std::size_t i = inner; i < inner * size; ++i)
      offsets.push_back(offsets[i - inner] + stride);
  }
  std::ranges::sort(offsets);
  return std::ranges::adjacent_find(offsets) != offsets.end();
}

bool may_overlap(const at::Tensor& first, const at::Tensor& second) {
  if (first.numel() == 0 || second.numel() == 0) return false;
  const auto [first_start, first_end] = span_of(first);
  const auto [second_start, second_end] = span_of(second);
  return first_start < second_end && second_start < first_end && first.device() == second.device();
}

bool any_overlap(Tensors tensors) {
  std::erase_if(tensors, [](const at::Tensor& tensor) { return tensor.numel() == 0; });
  std::ranges::sort(tensors, {}, [](const at::Tensor& tensor) { return tensor.const_data_ptr(); });
  return std::ranges::adjacent_find(tensors, may_overlap) != tensors.end();
}

at::Tensor flat_input(const at::Tensor& tensor) {
  return is_packed(tensor) ? flat_view(tensor) : flat_copy(tensor);
}

at::Tensor packed_input(const at::Tensor& tensor, at::TensorList outputs) {
  const auto overlaps = [&](const at::Tensor& output) { return may_overlap(tensor, output); };
  return is_packed(tensor) && std::ranges::none_of(outputs, overlaps) ? tensor : flat_copy(tensor);
}

// Both lists have a tensor for each member, so comparing every pair would be slow in a large group.
Tensors packed_inputs(Tensors tensors, at::TensorList outputs) {
  constexpr std::size_t kUsualMembers = 16;
  c10::SmallVector<Span, kUsualMembers> written;
  for (const at::Tensor& output : outputs) {
    if (output.numel() > 0) written.push_back(span_of(output));
  }
  std::ranges::sort(written);
  // Extend each span to the furthest end so far, so that one binary search finds any overlap.
  for (std::size_t i = 1; i < written.size(); ++i)
    written[i].second = std::max(written[i].second, written[i - 1].second);
  for (at::Tensor& tensor : tensors) {
    const auto [start, end] = span_of(tensor);
    const auto* beyond = std::ranges::lower_bound(written, end, {}, &Span::first);
    const bool overlaps = beyond != written.begin() && start < std::prev(beyond)->second;
    if (overlaps || !is_packed(tensor)) tensor = flat_copy(tensor);
  }
  return tensors;
}

at::Tensor flat_input(const Tensors& tensors) {
  Tensors parts;
  parts.reserve(tensors.size());
  // torch cannot concatenate every dtype, so unusual ones are concatenated as bytes. The usual ones
  // are not, because making a view of each tensor's bytes takes time.
  const at::ScalarType dtype = tensors.front().scalar_type();
  const bool is_usual = dtype == at::kFloat || dtype == at::kBFloat16 || dtype == at::kHalf;
  for (const at::Tensor& tensor : tensors)
    parts.push_back(flat_view(flat_input(tensor), is_usual ? dtype : at::kByte));
  const at::AutoDispatchBelowADInplaceOrView outside_autograd;
  return flat_view(at::cat(parts), dtype);
}

at::Tensor packed_output(const at::Tensor& tensor) {
  return is_packed(tensor) ? tensor : at::empty({tensor.numel()}, tensor.options());
}

void deliver(PrimitiveRunner& runner, const at::Tensor& flat, const at::Tensor& tensor) {
  if (flat.is_same(tensor)) return;
  if (is_packed(tensor) && flat.const_data_ptr() == tensor.const_data_ptr()) return;
  runner.then([flat, tensor] { tensor.copy_(flat.view(tensor.sizes())); });
}

void deliver(PrimitiveRunner& runner, const at::Tensor& flat, const Tensors& tensors) {
  runner.then([flat, tensors] {
    std::int64_t offset = 0;
    for (const at::Tensor& tensor : tensors) {
      tensor.copy_(view_of_memory(flat, flat.scalar_type(), tensor.sizes(), offset));
      offset += tensor.numel();
    }
  });
}

Tensors unflatten(const at::Tensor& flat, const std::vector<Shape>& shapes) {
  Tensors parts;
  parts.reserve(shapes.size());
  std::int64_t offset = 0;
  for (const Shape& shape : shapes) {
    parts.push_back(flat.narrow(0, offset, c10::multiply_integers(shape)).view(shape));
    offset += parts.back().numel();
  }
  return parts;
}

std::vector<Shape> shapes_of(const Tensors& tensors) {
  std::vector<Shape> shapes;
  for (const at::Tensor& tensor : tensors) shapes.push_back(tensor.sizes().vec());
  return shapes;
}

at::Tensor bytes_of(const at::Tensor& flat) {
  return flat_view(flat, at::kByte);
}

at::Tensor parts_first(const at::Tensor& tensor, std::int64_t dim, int parts) {
  return dim == 0 ? tensor
                  : tensor.unflatten(dim, {parts, tensor.size(dim) / parts}).movedim(dim, 0);
}

}  // namespace rankmesh::detail::ops
