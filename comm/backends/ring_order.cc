#include "rankmesh/comm/backends/ring_order.h"

#include <algorithm>

#include "rankmesh/comm/core/combine.h"

namespace rankmesh::detail {
namespace {

std::int64_t divide_up(std::int64_t whole, std::int64_t by) {
  return (whole + by - 1) / by;
}

/// A chunk is two or more equal segments, of 1 MiB at most.
std::int64_t chunk_length(const at::Tensor& whole, int members) {
  constexpr std::int64_t kLargestSegment = 1 << 20;
  const auto bytes = static_cast<std::int64_t>(whole.nbytes());
  const auto segments = std::max<std::int64_t>(2, divide_up(bytes, kLargestSegment * members));
  return segments * divide_up(whole.numel(), segments * members);
}

}  // namespace

RingOrder::RingOrder(const at::Tensor& whole, int members, ReduceOp op)
    : members_(members),
      op_(op),
      chunk_length_(members > 2 && whole.is_floating_point() ? chunk_length(whole, members)
                                                             : whole.numel()) {}

void RingOrder::reduce(const Tensors& values, int kept, std::int64_t offset,
                       const at::Tensor& out) const {
  for (std::int64_t begin = 0, end = 0; begin < out.numel(); begin = end) {
    const auto chunk = static_cast<int>((offset + begin) / chunk_length_);
    end = std::min(out.numel(), ((chunk + 1) * chunk_length_) - offset);
    const auto cut = [&](const at::Tensor& of) {
      return end - begin == of.numel() ? of : of.narrow(0, begin, end - begin);
    };
    const auto member_at = [&](int step) { return (chunk + members_ - 1 - step) % members_; };
    const at::Tensor scratch = cut(values[member_at(member_at(0) == kept ? 1 : 0)]);
    at::Tensor so_far = cut(values[member_at(0)]);
    for (int step = 1; step < members_; ++step) {
      const at::Tensor into = step == members_ - 1 ? cut(out) : scratch;
      combine(into, so_far, cut(values[member_at(step)]), op_);
      so_far = into;
    }
  }
}

}  // namespace rankmesh::detail
