#include "rankmesh/comm/backends/common/ring_order.h"

#include <algorithm>

#include <ATen/ceil_div.h>

#include "rankmesh/comm/core/combine.h"

namespace rankmesh::detail {
namespace {

/// A chunk is two or more equal segments, of 1 MiB at most.
/// Returns the number of elements in a chunk, as Gloo computes it. A chunk consists of two or more
/// equal segments, of at most 1 MiB each.
std::int64_t chunk_length(const at::Tensor& whole, int members) {
  constexpr std::int64_t kLargestSegment = 1 << 20;
  const auto bytes = static_cast<std::int64_t>(whole.nbytes());
  const auto segments = std::max<std::int64_t>(2, at::ceil_div(bytes, kLargestSegment * members));
  return segments * at::ceil_div(whole.numel(), segments * members);
}

}  // namespace

RingOrder::RingOrder(const at::Tensor& whole, int members, ReduceOp op)
    : members_(members),
      op_(op),
      dtype_(whole.scalar_type()),
      chunk_bytes_(members > 2 && whole.is_floating_point()
                       ? chunk_length(whole, members) * whole.itemsize()
                       : whole.nbytes()) {}

void RingOrder::reduce(c10::function_ref<const std::byte*(int member)> values_of,
                       std::size_t offset, std::size_t bytes, std::byte* scratch,
                       std::byte* out) const {
  for (std::size_t begin = 0, end = 0; begin < bytes; begin = end) {
    const auto chunk = static_cast<int>((offset + begin) / chunk_bytes_);
    end = std::min(bytes, ((chunk + 1) * chunk_bytes_) - offset);
    const auto values_at = [&](int step) {
      return values_of((chunk + members_ - 1 - step) % members_) + begin;
    };
    const std::byte* so_far = values_at(0);
    for (int step = 1; step < members_; ++step) {
      std::byte* into = (step == members_ - 1 ? out : scratch) + begin;
      combine({into, end - begin}, so_far, values_at(step), dtype_, op_);
      so_far = into;
    }
  }
}

}  // namespace rankmesh::detail
