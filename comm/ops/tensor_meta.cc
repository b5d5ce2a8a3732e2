#include "rankmesh/comm/ops/tensor_meta.h"

#include <algorithm>

#include <ATen/ops/empty.h>

#include "rankmesh/comm/ops/layout.h"

namespace rankmesh::detail {

TensorMeta TensorMeta::of(const at::Tensor& tensor) {
  return {tensor.scalar_type(), !tensor.is_cpu(), tensor.sizes().vec()};
}

TensorMeta TensorMeta::read(ByteReader& reader) {
  const auto code = reader.number<std::uint8_t>();
  const auto dtype = static_cast<at::ScalarType>(code);
  if (code >= static_cast<int>(at::ScalarType::Undefined) || c10::isQIntType(dtype)) {
    throw MalformedMessage("a tensor has an unknown dtype");
  }
  TensorMeta meta{dtype, reader.number<std::uint8_t>() != 0, Shape(reader.count())};
  auto extent = static_cast<std::int64_t>(c10::elementSize(dtype));
  for (std::int64_t& size : meta.shape) {
    size = reader.number<std::int64_t>();
    if (size < 0 || __builtin_mul_overflow(extent, std::max<std::int64_t>(size, 1), &extent)) {
      throw MalformedMessage("a tensor has an impossible shape");
    }
  }
  return meta;
}

TensorMeta TensorMeta::decode(const std::string& bytes) {
  ByteReader reader(bytes);
  return read(reader);
}

void TensorMeta::write(ByteWriter& writer) const {
  writer.number(static_cast<std::uint8_t>(dtype));
  writer.number<std::uint8_t>(on_device ? 1 : 0);
  writer.number<std::uint64_t>(shape.size());
  for (const std::int64_t size : shape) writer.number(size);
}

std::string TensorMeta::encode() const {
  ByteWriter writer;
  write(writer);
  return std::move(writer.bytes);
}

std::size_t TensorMeta::bytes() const {
  return ops::numel_of(shape) * c10::elementSize(dtype);
}

at::TensorOptions TensorMeta::options(at::Device own_device) const {
  return at::TensorOptions(dtype).device(on_device ? own_device : at::Device(at::kCPU));
}

at::Tensor TensorMeta::allocate(at::Device own_device) const {
  return at::empty(shape, options(own_device));
}

std::string TensorMeta::describe() const {
  return describe_tensor(dtype, shape) + (on_device ? " on the GPU" : "");
}

}  // namespace rankmesh::detail
