#include "rankmesh/comm/backends/small_collectives.h"

#include <bit>
#include <limits>

#include <ATen/ops/empty.h>

#include "rankmesh/comm/core/combine.h"

namespace rankmesh::detail {

using enum Primitive::Kind;

bool SmallCollective::takes(const Primitive& primitive) {
  constexpr std::size_t kLargestBytes = 64 << 10;
  return (primitive.kind == kAllReduce || primitive.kind == kAllGather) &&
         primitive.output.nbytes() <= kLargestBytes;
}

void SmallCollective::wait(const Deadline& deadline) {
  primitive_.kind == kAllReduce ? all_reduce(deadline) : all_gather(deadline);
}

// Recursive doubling. The members beyond a power of two hand their part to a proxy.
void SmallCollective::all_reduce(const Deadline& deadline) {
  const at::Tensor& mine = primitive_.output;
  const auto core = static_cast<int>(std::bit_floor(static_cast<unsigned>(size_)));
  if (rank_ >= core) {
    start(kSend, mine, rank_ - core, deadline)->wait(deadline);
    return start(kRecv, mine, rank_ - core, deadline)->wait(deadline);
  }
  const at::Tensor theirs = at::empty(mine.sizes(), mine.options());
  const bool is_proxy = rank_ + core < size_;
  if (is_proxy) {
    start(kRecv, theirs, rank_ + core, deadline)->wait(deadline);
    combine(mine, mine, theirs, primitive_.op);
  }
  for (int bit = 1; bit < core; bit *= 2) {
    const int peer = rank_ ^ bit;
    const auto receiving = start(kRecv, theirs, peer, deadline);
    const auto sending = start(kSend, mine, peer, deadline);
    receiving->wait(deadline);
    sending->wait(deadline);
    // In one order on both sides, so that they end with the same bits.
    combine(mine, rank_ < peer ? mine : theirs, rank_ < peer ? theirs : mine, primitive_.op);
  }
  if (is_proxy) start(kSend, mine, rank_ + core, deadline)->wait(deadline);
}

void SmallCollective::all_gather(const Deadline& deadline) {
  const at::Tensor& mine = primitive_.input;
  const auto part = [&](int member) {
    return primitive_.output.narrow(0, member * mine.numel(), mine.numel());
  };
  std::vector<std::unique_ptr<Work>> works;
  for (int step = 1; step < size_; ++step) {
    const int from = (rank_ + size_ - step) % size_;
    works.push_back(start(kRecv, part(from), from, deadline));
    works.push_back(start(kSend, mine, (rank_ + step) % size_, deadline));
  }
  if (const at::Tensor own = part(rank_); own.const_data_ptr() != mine.const_data_ptr())
    own.copy_(mine);
  for (const auto& work : works) work->wait(deadline);
}

std::unique_ptr<Work> SmallCollective::start(Primitive::Kind kind, const at::Tensor& tensor,
                                             int peer, const Deadline& deadline) {
  // Clear of the tags that a user of the bare backend would choose.
  constexpr int kTag = std::numeric_limits<int>::max() - 1;
  const Primitive transfer{
      .kind = kind, .input = tensor, .output = tensor, .peer = peer, .tag = kTag};
  return communicator_.start({&transfer, 1}, deadline);
}

}  // namespace rankmesh::detail
