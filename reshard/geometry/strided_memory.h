#pragma once

#include <cstdint>

#include <c10/util/DimVector.h>

namespace rankmesh::detail::reshard {

/// The memory that a strided view occupies. The view must not be empty. Every field but `sizes` is
/// in bytes.
struct StridedMemory {
  std::int64_t start;
  /// The size of one element.
  std::int64_t width;
  c10::DimVector sizes;
  c10::DimVector strides;

  /// Returns the address after the view's last byte.
  [[nodiscard]] std::int64_t end() const;
};

/// Returns false only if the two views have no byte in common, but may return true even then. It
/// does tell apart the slices of one tensor, even if they interleave, as the heads of a fused QKV
/// weight do.
bool may_intersect(const StridedMemory& one, const StridedMemory& other);

}  // namespace rankmesh::detail::reshard
