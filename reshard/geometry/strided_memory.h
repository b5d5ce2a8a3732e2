#pragma once

#include <cstdint>

#include <c10/util/DimVector.h>

namespace rankmesh::detail::reshard {

/// The memory of a strided view that has elements. All but `sizes` is in bytes.
struct StridedMemory {
  std::int64_t start;
  std::int64_t width;  ///< of an element
  c10::DimVector sizes;
  c10::DimVector strides;

  [[nodiscard]] std::int64_t end() const;
};

/// False only if they have no byte in common. It tells apart the slices of one tensor, also where
/// they interleave, as the heads of a fused QKV weight do.
bool may_intersect(const StridedMemory& one, const StridedMemory& other);

}  // namespace rankmesh::detail::reshard
