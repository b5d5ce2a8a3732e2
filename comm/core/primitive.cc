#include "rankmesh/comm/core/primitive.h"

#include "rankmesh/comm/core/torch_private.h"

namespace rankmesh::detail {

at::Tensor view_of_memory(const at::Tensor& contiguous, at::ScalarType dtype, at::IntArrayRef shape,
                          std::int64_t offset) {
  const std::int64_t start = contiguous.storage_offset() * contiguous.element_size() /
                             static_cast<std::int64_t>(c10::elementSize(dtype));
  return torch_private::view_of_storage(contiguous, dtype, shape, start + offset);
}

at::Tensor flat_view(const at::Tensor& contiguous, at::ScalarType dtype) {
  if (contiguous.dim() == 1 && contiguous.stride(0) == 1 && contiguous.scalar_type() == dtype)
    return contiguous;
  return view_of_memory(contiguous, dtype,
                        {static_cast<std::int64_t>(contiguous.nbytes() / c10::elementSize(dtype))});
}

void Primitive::flatten() {
  const auto flatten_one = [&](at::Tensor& tensor) {
    if (tensor.defined()) tensor = reduces() ? flat_view(tensor) : flat_view(tensor, at::kByte);
  };
  const bool in_place = input.is_same(output);
  flatten_one(input);
  if (in_place) {
    output = input;
  } else {
    flatten_one(output);
  }
  for (at::Tensor& piece : pieces) flatten_one(piece);
  for (at::Tensor& piece : arriving) flatten_one(piece);
}

void Primitive::run_alone() const {
  const at::Tensor& from = kind == Kind::kScatter ? pieces[0] : input;
  const at::Tensor& to = kind == Kind::kGather ? pieces[0] : output;
  if (to.defined() && to.const_data_ptr() != from.const_data_ptr()) to.copy_(from);
  if (factor.defined()) to.mul_(factor);
}

}  // namespace rankmesh::detail
