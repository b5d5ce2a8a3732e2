#include "rankmesh/comm/backends/ipc/transfers.h"

#include <algorithm>

#include "rankmesh/comm/backends/nccl/work.h"
#include "rankmesh/control/errors.h"

namespace rankmesh::detail::ipc {

namespace {

/// Positions in a ring count units of this many bytes, which keeps every copy aligned.
constexpr std::size_t kUnit = 256;

Primitive send_of(const at::Tensor& tensor, int peer) {
  return {.kind = Primitive::Kind::kSend, .input = tensor, .peer = peer};
}

Primitive receive_of(const at::Tensor& tensor, int peer) {
  return {.kind = Primitive::Kind::kRecv, .output = tensor, .peer = peer};
}

/// Cuts a tensor into parts of `counts` bytes, or into `size` equal ones if there are no counts.
Tensors parts_of(const at::Tensor& whole, const std::vector<std::int64_t>& counts, int size) {
  Tensors parts;
  std::int64_t offset = 0;
  for (int member = 0; member < size; ++member) {
    const auto bytes =
        counts.empty() ? static_cast<std::int64_t>(whole.nbytes()) / size : counts[member];
    parts.push_back(view_of_memory(whole, at::kByte, {bytes}, offset));
    offset += bytes;
  }
  return parts;
}

}  // namespace

Transfers::~Transfers() {
  for (const Route& route : routes_) {
    if (route.own_stream != nullptr) cudaStreamDestroy(route.own_stream);
  }
  if (event_ != nullptr) cudaEventDestroy(event_);
}

void Transfers::enqueue(std::span<const Primitive> transfers, bool independent,
                        cudaStream_t stream) {
  std::vector<Route*> used;
  for (const Primitive& transfer : transfers) {
    Route& route =
        routes_[transfer.peer + (transfer.kind == Primitive::Kind::kSend ? 0 : staging_.size())];
    if (route.messages.empty()) used.push_back(&route);
    route.messages.push_back(&transfer);
  }
  std::ranges::sort(used);
  const bool forks = independent && used.size() > 1;
  for (Route* route : forks ? std::span(used) : std::span<Route*>()) {
    // A stream from torch's pool could be one that another route, or the program, is blocking.
    if (route->own_stream == nullptr)
      check_cuda(cudaStreamCreateWithFlags(&route->own_stream, cudaStreamNonBlocking));
    make_wait(route->own_stream, stream);
  }

  // Take one step of each send, then one of each receive, and so on. A step then waits only for
  // steps that come earlier on the peer, so the members cannot deadlock even if the GPU runs all of
  // a process's streams through one queue.
  for (bool is_any_left = true; std::exchange(is_any_left, false);) {
    for (Route* route : used) {
      if (route->next == route->messages.size()) continue;
      enqueue_step(*route, forks ? route->own_stream : stream);
      is_any_left = true;
    }
  }

  for (Route* route : used) {
    if (forks) make_wait(stream, route->own_stream);
    route->messages.clear();
    route->next = 0;
  }
  staging_.flags().await_gate(stream);
}

void Transfers::enqueue_step(Route& route, cudaStream_t stream) {
  using enum Flags::Counter;
  const Primitive& message = *route.messages[route.next];
  const at::Tensor& tensor = message.transferred();
  const std::uint64_t capacity = staging_.ring_bytes() / kUnit;
  const std::size_t start = route.position % capacity * kUnit;
  const std::size_t bytes = std::min(tensor.nbytes() - route.offset, staging_.ring_bytes() - start);
  // An empty message takes a unit too, so that its receiver waits for its sender.
  const std::uint64_t end = route.position + std::max<std::size_t>(1, (bytes + kUnit - 1) / kUnit);

  Flags& flags = staging_.flags();
  const int peer = message.peer;
  if (message.kind == Primitive::Kind::kSend) {
    flags.promise(kProduced, peer, end);
    if (end > capacity) flags.await(kConsumed, peer, end - capacity, stream);
    copy_bytes(staging_.ring(staging_.rank(), peer) + start, bytes_to_read(tensor) + route.offset,
               bytes, stream);
    flags.signal(kProduced, peer, end, stream);
  } else {
    flags.promise(kConsumed, peer, end);
    flags.await(kProduced, peer, end, stream);
    copy_bytes(bytes_to_write(tensor) + route.offset, staging_.ring(peer, staging_.rank()) + start,
               bytes, stream);
    flags.signal(kConsumed, peer, end, stream);
  }

  route.position = end;
  route.offset += bytes;
  if (route.offset < tensor.nbytes()) return;
  route.offset = 0;
  ++route.next;
}

void Transfers::make_wait(cudaStream_t waiting, cudaStream_t awaited) {
  if (event_ == nullptr) check_cuda(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
  check_cuda(cudaEventRecord(event_, awaited));
  check_cuda(cudaStreamWaitEvent(waiting, event_, 0));
}

bool consists_of_transfers(const Primitive& primitive) {
  using enum Primitive::Kind;
  return primitive.is_transfer() || primitive.kind == kGather || primitive.kind == kScatter ||
         primitive.kind == kAllToAll;
}

void append_transfers(const Primitive& primitive, int rank, int size,
                      std::vector<Primitive>& transfers) {
  const auto with_each_member = [&](const auto& make, const Tensors& tensors) {
    for (int member = 0; member < size; ++member)
      transfers.push_back(make(tensors[member], member));
  };
  if (primitive.is_transfer()) {
    transfers.push_back(primitive);
  } else if (primitive.kind == Primitive::Kind::kGather) {
    transfers.push_back(send_of(primitive.input, primitive.peer));
    if (primitive.peer == rank) with_each_member(receive_of, primitive.pieces);
  } else if (primitive.kind == Primitive::Kind::kScatter) {
    if (primitive.peer == rank) with_each_member(send_of, primitive.pieces);
    transfers.push_back(receive_of(primitive.output, primitive.peer));
  } else if (primitive.arriving.empty()) {
    with_each_member(send_of, parts_of(primitive.input, primitive.send_counts, size));
    with_each_member(receive_of, parts_of(primitive.output, primitive.recv_counts, size));
  } else {
    with_each_member(send_of, primitive.pieces);
    with_each_member(receive_of, primitive.arriving);
  }
}

void copy_own_transfers(std::vector<Primitive>& transfers, int rank, cudaStream_t stream) {
  Tensors sent;
  Tensors received;
  std::erase_if(transfers, [&](const Primitive& each) {
    if (each.peer != rank) return false;
    (each.kind == Primitive::Kind::kSend ? sent : received).push_back(each.transferred());
    return true;
  });
  if (!std::ranges::equal(sent, received, {}, &at::Tensor::nbytes, &at::Tensor::nbytes))
    throw PeerError("what this rank sends to itself does not match what it receives from itself");
  for (std::size_t i = 0; i < sent.size(); ++i)
    copy_bytes(bytes_to_write(received[i]), bytes_to_read(sent[i]), sent[i].nbytes(), stream);
}

}  // namespace rankmesh::detail::ipc
