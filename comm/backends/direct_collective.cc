#include "rankmesh/comm/backends/direct_collective.h"

#include <algorithm>
#include <bit>

#include <ATen/ops/empty.h>

#include "rankmesh/comm/core/call.h"
#include "rankmesh/comm/core/combine.h"

namespace rankmesh::detail {

using enum Primitive::Kind;

/// How much of a part travels from one member to another before it is reduced.
constexpr std::int64_t kRoundBytes = 1 << 20;

bool DirectCollective::takes(const Primitive& primitive, int size) {
  return size <= kLargestFullMesh &&
         (primitive.kind == kAllReduce || primitive.kind == kAllGather ||
          primitive.kind == kReduceScatter);
}

bool DirectCollective::is_small(const Primitive& primitive) {
  return primitive.output.nbytes() <= 64 << 10;
}

void DirectCollective::wait(const Deadline& deadline) {
  const at::Tensor& output = primitive_.output;
  const auto finish = [&](const Works& works) {
    for (const auto& work : works) work->wait(deadline);
  };
  if (primitive_.kind == kAllGather)
    return finish(start_all_gather(primitive_.input, output, deadline));
  if (primitive_.kind == kReduceScatter) return reduce_scatter(primitive_.input, output, deadline);
  if (is_small(primitive_)) return all_reduce_by_doubling(deadline);
  // In slices: one is sent on from the cache while the next is reduced.
  Works gathering;
  const std::int64_t slices = 1 + (output.nbytes() / (kRoundBytes * size_));
  for (const at::Tensor& slice : output.tensor_split(slices)) {
    reduce_scatter(slice, part(slice, rank_), deadline);
    finish(std::exchange(gathering, start_all_gather(part(slice, rank_), slice, deadline)));
  }
  finish(gathering);
}

// The members beyond a power of two hand their part to a proxy.
void DirectCollective::all_reduce_by_doubling(const Deadline& deadline) {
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

void DirectCollective::reduce_scatter(const at::Tensor& whole, const at::Tensor& own,
                                      const Deadline& deadline) {
  // The first part is the longest, so every member counts the same rounds.
  const std::int64_t longest = part(whole, 0).numel();
  const std::int64_t length = std::min(longest, kRoundBytes / whole.element_size());
  const at::Tensor arrivals = at::empty({size_ - 1, length}, whole.options());
  for (std::int64_t done = 0; done < longest; done += length) {
    const auto piece = [&](const at::Tensor& of) { return of.slice(0, done, done + length); };
    const at::Tensor total = piece(own);
    Tensors theirs;
    Works receives;
    Works sends;
    for (int step = 1; step < size_; ++step) {
      theirs.push_back(arrivals[step - 1].slice(0, 0, total.numel()));
      receives.push_back(start(kRecv, theirs.back(), (rank_ + size_ - step) % size_, deadline));
      const int to = (rank_ + step) % size_;
      sends.push_back(start(kSend, piece(part(whole, to)), to, deadline));
    }
    for (int i = 0; i < size_ - 1; ++i) {
      receives[i]->wait(deadline);
      sends[i]->wait(deadline);
      combine(total, i == 0 ? piece(part(whole, rank_)) : total, theirs[i], primitive_.op);
    }
  }
}

DirectCollective::Works DirectCollective::start_all_gather(const at::Tensor& own,
                                                           const at::Tensor& whole,
                                                           const Deadline& deadline) {
  Works works;
  for (int step = 1; step < size_; ++step) {
    const int from = (rank_ + size_ - step) % size_;
    works.push_back(start(kRecv, part(whole, from), from, deadline));
    works.push_back(start(kSend, own, (rank_ + step) % size_, deadline));
  }
  if (const at::Tensor place = part(whole, rank_); place.const_data_ptr() != own.const_data_ptr())
    place.copy_(own);
  return works;
}

at::Tensor DirectCollective::part(const at::Tensor& whole, int member) const {
  const std::int64_t share = whole.numel() / size_;
  const std::int64_t spare = whole.numel() % size_;
  return whole.narrow(0, (member * share) + std::min<std::int64_t>(member, spare),
                      share + (member < spare ? 1 : 0));
}

std::unique_ptr<Work> DirectCollective::start(Primitive::Kind kind, const at::Tensor& tensor,
                                              int peer, const Deadline& deadline) {
  // Clear of the tags that a user of the bare backend would choose.
  constexpr int kTag = kLargestTag + 1;
  const Primitive transfer{
      .kind = kind, .input = tensor, .output = tensor, .peer = peer, .tag = kTag};
  return communicator_.start({&transfer, 1}, deadline);
}

}  // namespace rankmesh::detail
