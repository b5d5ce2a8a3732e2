#pragma once

#include <string>

#include <ATen/ops/empty.h>

#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/control/encoding.h"

MSGPACK_ADD_ENUM(at::ScalarType);

namespace rankmesh::detail {

/// All that a receiver needs to make room for a tensor.
struct TensorMeta {
  at::ScalarType dtype = at::kByte;
  bool on_device = false;  ///< on its rank's own device, whichever that is, and not on the CPU
  Shape shape;

  static TensorMeta of(const at::Tensor& tensor) {
    return {tensor.scalar_type(), !tensor.is_cpu(), tensor.sizes().vec()};
  }

  [[nodiscard]] std::size_t bytes() const {
    return c10::multiply_integers(shape) * c10::elementSize(dtype);
  }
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
