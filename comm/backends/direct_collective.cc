#include "rankmesh/comm/backends/direct_collective.h"

#include <algorithm>

#include <ATen/ops/empty.h>

#include "rankmesh/comm/core/call.h"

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
  if (primitive_.kind == kAllGather)
    return finish(start_all_gather(primitive_.input, output, deadline), deadline);
  const RingOrder order(primitive_.input, size_, primitive_.op);
  if (primitive_.kind == kReduceScatter)
    return reduce_scatter(primitive_.input, output, order, deadline);
  // A swap sends no more than the two steps below would. It only reduces twice as much.
  const bool is_swap_faster = size_ == 2 && output.nbytes() <= kRoundBytes / 2;
  if (is_small(primitive_) || is_swap_faster) return all_reduce_in_one_piece(order, deadline);
  // In slices: one is sent on from the cache while the next is reduced.
  Works gathering;
  const std::int64_t slices = 1 + (output.nbytes() / (kRoundBytes * size_));
  for (const at::Tensor& slice : output.tensor_split(slices)) {
    reduce_scatter(slice, part(slice, rank_), order, deadline);
    finish(std::exchange(gathering, start_all_gather(part(slice, rank_), slice, deadline)),
           deadline);
  }
  finish(gathering, deadline);
}

// Two members swap their values. More send theirs to the first, and get the result back.
void DirectCollective::all_reduce_in_one_piece(const RingOrder& order, const Deadline& deadline) {
  const at::Tensor& mine = primitive_.output;
  const bool swap = size_ == 2;
  if (rank_ > 0 && !swap) {
    start(kSend, mine, 0, deadline)->wait(deadline);
    return start(kRecv, mine, 0, deadline)->wait(deadline);
  }
  Tensors values(size_, mine);
  Works works;
  for (int member = 0; member < size_; ++member) {
    if (member == rank_) continue;
    values[member] = at::empty(mine.sizes(), mine.options());
    works.push_back(start(kRecv, values[member], member, deadline));
    if (swap) works.push_back(start(kSend, mine, member, deadline));
  }
  finish(std::exchange(works, {}), deadline);
  reduce(order, values, 0, mine);
  for (int member = 1; member < size_ && !swap; ++member)
    works.push_back(start(kSend, mine, member, deadline));
  finish(works, deadline);
}

void DirectCollective::reduce_scatter(const at::Tensor& slice, const at::Tensor& own,
                                      const RingOrder& order, const Deadline& deadline) {
  // The first part is the longest, so every member counts the same rounds.
  const std::int64_t longest = part(slice, 0).numel();
  const std::int64_t length = std::min(longest, kRoundBytes / slice.element_size());
  const at::Tensor arrivals = at::empty({size_ - 1, length}, slice.options());
  for (std::int64_t done = 0; done < longest; done += length) {
    const auto piece = [&](const at::Tensor& of) { return of.slice(0, done, done + length); };
    const at::Tensor mine = piece(part(slice, rank_));
    Tensors values(size_, mine);
    Works works;
    for (int step = 1; step < size_; ++step) {
      const int from = (rank_ + size_ - step) % size_;
      values[from] = arrivals[step - 1].slice(0, 0, mine.numel());
      works.push_back(start(kRecv, values[from], from, deadline));
      const int to = (rank_ + step) % size_;
      works.push_back(start(kSend, piece(part(slice, to)), to, deadline));
    }
    finish(works, deadline);
    reduce(order, values, mine.storage_offset() - primitive_.input.storage_offset(), piece(own));
  }
}

void DirectCollective::reduce(const RingOrder& order, const Tensors& values, std::int64_t offset,
                              const at::Tensor& out) const {
  const auto start_of = [](const at::Tensor& of) { return static_cast<std::byte*>(of.data_ptr()); };
  const at::Tensor scratch = size_ > 2 ? at::empty(out.sizes(), out.options()) : out;
  order.reduce([&](int member) { return start_of(values[member]); }, offset * out.itemsize(),
               out.nbytes(), start_of(scratch), start_of(out));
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

void DirectCollective::finish(const Works& works, const Deadline& deadline) {
  for (const auto& work : works) work->wait(deadline);
}

at::Tensor DirectCollective::part(const at::Tensor& whole, int member) const {
  const std::int64_t share = whole.numel() / size_;
  const std::int64_t spare = whole.numel() % size_;
  return whole.narrow(0, (member * share) + std::min<std::int64_t>(member, spare),
                      share + (member < spare ? 1 : 0));
}

std::unique_ptr<Work> DirectCollective::start(Primitive::Kind kind, const at::Tensor& tensor,
                                              int peer, const Deadline& deadline) {
  const Primitive transfer{
      .kind = kind, .input = tensor, .output = tensor, .peer = peer, .tag = kCollectiveTag};
  return communicator_.start({&transfer, 1}, deadline);
}

}  // namespace rankmesh::detail
