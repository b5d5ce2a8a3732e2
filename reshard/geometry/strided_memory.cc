#include "rankmesh/reshard/geometry/strided_memory.h"

#include <numeric>

namespace rankmesh::detail::reshard {
namespace {

/// Returns the length of the range that the view covers when addresses are taken modulo `period`.
std::int64_t folded_length(const StridedMemory& view, std::int64_t period) {
  std::int64_t length = view.width;
  for (std::size_t dim = 0; dim < view.sizes.size(); ++dim)
    length += (view.sizes[dim] - 1) * (view.strides[dim] % period);
  return length;
}

bool apart_modulo(std::int64_t period, const StridedMemory& one, const StridedMemory& other) {
  if (period == 0) return false;
  const std::int64_t gap = (((other.start - one.start) % period) + period) % period;
  return folded_length(one, period) <= gap && gap + folded_length(other, period) <= period;
}

}  // namespace

std::int64_t StridedMemory::end() const {
  return start + folded_length(*this, INT64_MAX);
}

bool may_intersect(const StridedMemory& one, const StridedMemory& other) {
  if (one.end() <= other.start || other.end() <= one.start) return false;
  for (const std::int64_t ones : one.strides) {
    for (const std::int64_t others : other.strides) {
      for (const std::int64_t period : {ones, others, std::gcd(ones, others)}) {
        if (apart_modulo(period, one, other)) return false;
      }
    }
  }
  return true;
}

}  // namespace rankmesh::detail::reshard
