#pragma once

#include <string>

#include <ATen/ops/empty.h>

#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/control/encoding.h"

MSGPACK_ADD_ENUM(at::ScalarType);

namespace rankmesh::detail {

/// Describes a tensor well enough for a receiver to allocate it.
struct TensorMeta {
  at::ScalarType dtype = at::kByte;
  /// Whether the tensor is on its rank's own device, whichever that is, rather than on the CPU.
  bool on_device = false;
  Shape shape;

  static TensorMeta of(const at::Tensor& tensor) {
    return {tensor.scalar_type(), !tensor.is_cpu(), tensor.sizes().vec()};
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_of_shape(shape, dtype); }
  [[nodiscard]] at::Tensor allocate(at::Device own_device) const {
    return at::empty(shape, at::dtype(dtype).device(on_device ? own_device : at::kCPU));
  }
  [[nodiscard]] std::string describe() const { return describe_tensor(dtype, shape, on_device); }
  bool operator==(const TensorMeta&) const = default;

  auto fields() { return std::tie(dtype, on_device, shape); }
  void validate() const {
    if (dtype < at::kByte || dtype >= at::ScalarType::Undefined || c10::isQIntType(dtype))
      throw MalformedMessage("a tensor has an unknown dtype");
    auto extent = static_cast<std::int64_t>(c10::elementSize(dtype));
    for (const std::int64_t size : shape) {
      if (size < 0 || __builtin_mul_overflow(extent, std::max<std::int64_t>(size, 1), &extent))
        throw MalformedMessage("a tensor has an impossible shape");
    }
  }
};

}  // namespace rankmesh::detail
