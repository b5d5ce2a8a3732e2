#include "rankmesh/comm/backends/common/direct_collective.h"

#include <algorithm>

#include <ATen/ops/empty.h>

#include "rankmesh/comm/core/call.h"

namespace rankmesh::detail {

using enum Primitive::Kind;

/// How many bytes of a part one member sends to another before they are reduced.
constexpr std::int64_t kRoundBytes = 1 << 20;

void DirectCollective::wait(const Deadline& deadline) {
  deadline_ = &deadline;
  const at::Tensor& input = primitive_.input;
  const at::Tensor& output = primitive_.output;
  switch (primitive_.kind) {
    case kAllReduce:
      all_reduce();
      break;
    case kReduce:
      reduce_to_root();
      break;
    case kReduceScatter:
      reduce_scatter(input, output, RingOrder(input, size_, primitive_.op));
      break;
    case kAllGather:
      finish(start_all_gather(input, output));
      break;
    case kBroadcast:
      broadcast();
      break;
    case kGather:
      gather_or_scatter(/*gathers=*/true, input, primitive_.pieces);
      break;
    case kScatter:
      gather_or_scatter(/*gathers=*/false, output, primitive_.pieces);
      break;
    default:
      all_to_all();
  }
  finish({});  // This runs `before_waiting_` if there was nothing to wait for.
}

void DirectCollective::all_reduce() {
  const at::Tensor& whole = primitive_.output;
  const RingOrder order(whole, size_, primitive_.op);
  // Two members just swap small tensors. That sends no more data than the reduce-scatter and
  // all-gather below, and only doubles the arithmetic.
  if (size_ == 2 && whole.nbytes() <= kRoundBytes / 2) {
    const int peer = 1 - rank_;
    Tensors values(size_, whole);
    values[peer] = at::empty(whole.sizes(), whole.options());
    Works works;
    works.push_back(start(kRecv, values[peer], peer));
    works.push_back(start(kSend, whole, peer));
    finish(works);
    return reduce(order, values, 0, whole);
  }
  // Work in slices, so that one slice is sent on, still in the cache, while the next is reduced.
  Works gathering;
  const std::int64_t slices = 1 + (whole.nbytes() / (kRoundBytes * size_));
  for (const at::Tensor& slice : whole.tensor_split(slices)) {
    reduce_scatter(slice, part(slice, rank_), order);
    finish(std::exchange(gathering, start_all_gather(part(slice, rank_), slice)));
  }
  finish(gathering);
}

void DirectCollective::reduce_to_root() {
  const at::Tensor& whole = primitive_.input;
  Tensors parts;
  for (int member = 0; member < size_; ++member) parts.push_back(part(whole, member));
  const at::Tensor own =
      rank_ == primitive_.peer ? parts[rank_] : at::empty(parts[rank_].sizes(), whole.options());
  reduce_scatter(whole, own, RingOrder(whole, size_, primitive_.op));
  gather_or_scatter(/*gathers=*/true, own, parts);
}

// A binomial tree: in each step, every member that has the values sends them to one that does not.
void DirectCollective::broadcast() {
  const int root = primitive_.peer;
  const int place = (rank_ + size_ - root) % size_;
  Works works;
  for (int distance = 1; distance < size_; distance *= 2) {
    if (place >= distance && place < 2 * distance) {
      works.push_back(start(kRecv, primitive_.output, (place - distance + root) % size_));
      finish(std::exchange(works, {}));
    } else if (place < distance && place + distance < size_) {
      works.push_back(start(kSend, primitive_.output, (rank_ + distance) % size_));
    }
  }
  finish(works);
}

void DirectCollective::gather_or_scatter(bool gathers, const at::Tensor& own,
                                         const Tensors& pieces) {
  const int root = primitive_.peer;
  Works works;
  if (rank_ != root) {
    works.push_back(start(gathers ? kSend : kRecv, own, root));
    return finish(works);
  }
  for (int member = 0; member < size_; ++member) {
    if (member != root) works.push_back(start(gathers ? kRecv : kSend, pieces[member], member));
  }
  const at::Tensor& from = gathers ? own : pieces[root];
  const at::Tensor& to = gathers ? pieces[root] : own;
  if (from.const_data_ptr() != to.const_data_ptr()) to.copy_(from);
  finish(works);
}

void DirectCollective::all_to_all() {
  const Tensors outgoing = primitive_.input.split_with_sizes(primitive_.send_counts);
  const Tensors incoming = primitive_.output.split_with_sizes(primitive_.recv_counts);
  Works works;
  for (int step = 1; step < size_; ++step) {
    const int from = (rank_ + size_ - step) % size_;
    const int to = (rank_ + step) % size_;
    if (incoming[from].numel() > 0) works.push_back(start(kRecv, incoming[from], from));
    if (outgoing[to].numel() > 0) works.push_back(start(kSend, outgoing[to], to));
  }
  incoming[rank_].copy_(outgoing[rank_]);
  finish(works);
}

void DirectCollective::reduce_scatter(const at::Tensor& slice, const at::Tensor& own,
                                      const RingOrder& order) {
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
      works.push_back(start(kRecv, values[from], from));
      const int to = (rank_ + step) % size_;
      works.push_back(start(kSend, piece(part(slice, to)), to));
    }
    finish(works);
    reduce(order, values, mine.storage_offset() - primitive_.input.storage_offset(), piece(own));
  }
}

void DirectCollective::reduce(const RingOrder& order, const Tensors& values, std::int64_t offset,
                              const at::Tensor& out) const {
  const at::Tensor scratch = size_ > 2 ? at::empty(out.sizes(), out.options()) : out;
  order.reduce([&](int member) { return memory_of(values[member]).data(); },
               offset * out.itemsize(), out.nbytes(), memory_of(scratch).data(),
               memory_of(out).data());
}

DirectCollective::Works DirectCollective::start_all_gather(const at::Tensor& own,
                                                           const at::Tensor& whole) {
  Works works;
  for (int step = 1; step < size_; ++step) {
    const int from = (rank_ + size_ - step) % size_;
    works.push_back(start(kRecv, part(whole, from), from));
    works.push_back(start(kSend, own, (rank_ + step) % size_));
  }
  if (const at::Tensor place = part(whole, rank_); place.const_data_ptr() != own.const_data_ptr())
    place.copy_(own);
  return works;
}

void DirectCollective::finish(const Works& works) {
  if (before_waiting_) std::exchange(before_waiting_, nullptr)();
  for (const auto& work : works) work->wait(*deadline_);
}

at::Tensor DirectCollective::part(const at::Tensor& whole, int member) const {
  const std::int64_t share = whole.numel() / size_;
  const std::int64_t spare = whole.numel() % size_;
  return whole.narrow(0, (member * share) + std::min<std::int64_t>(member, spare),
                      share + (member < spare ? 1 : 0));
}

std::unique_ptr<Work> DirectCollective::start(Primitive::Kind kind, const at::Tensor& tensor,
                                              int peer) {
  const Primitive transfer{
      .kind = kind, .input = tensor, .output = tensor, .peer = peer, .tag = kCollectiveTag};
  return communicator_.start(transfer, *deadline_);
}

}  // namespace rankmesh::detail
