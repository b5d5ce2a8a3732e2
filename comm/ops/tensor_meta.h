#pragma once

#include <string>

#include "rankmesh/comm/core/bytes.h"
#include "rankmesh/comm/core/task.h"

namespace rankmesh::detail {

/// All that a receiver needs to make room for a tensor.
struct TensorMeta {
  at::ScalarType dtype;
  bool on_device;  ///< on its rank's own device, whichever that is, and not on the CPU
  Shape shape;

  static TensorMeta of(const at::Tensor& tensor);
  static TensorMeta read(ByteReader& reader);
  static TensorMeta decode(const std::string& bytes);
  void write(ByteWriter& writer) const;
  [[nodiscard]] std::string encode() const;

  [[nodiscard]] std::size_t bytes() const;
  [[nodiscard]] at::TensorOptions options(at::Device own_device) const;
  [[nodiscard]] at::Tensor allocate(at::Device own_device) const;
  [[nodiscard]] std::string describe() const;

  bool operator==(const TensorMeta&) const = default;
};

}  // namespace rankmesh::detail
