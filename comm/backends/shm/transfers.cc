#include "rankmesh/comm/backends/shm/transfers.h"

#include <algorithm>

#include "rankmesh/comm/backends/shm/collective.h"
#include "rankmesh/control/failure.h"

namespace rankmesh::detail::shm {

/// The counters of a ring buffer. Its kCells cells follow it in memory.
struct Transfers::RingBuffer {
  alignas(kLinePair) std::atomic<std::uint64_t> filled;
  alignas(kLinePair) std::atomic<std::uint64_t> taken;
};

/// The header of one entry of a ring buffer. Its data follows it in memory.
struct alignas(kLinePair / 2) Transfers::Cell {
  int tag;
  bool announces;  ///< Whether it announces a receive. If not, it is a piece of a message.
  std::uint64_t message_bytes;
  CallHeader header;

  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
};

struct Transfers::Transfer {
  at::Tensor tensor;
  std::span<std::byte> memory;
  int tag;
  CallHeader header;
  std::optional<CallHeader> refused;  ///< The sender's header, if it did not match this receive.
  std::size_t moved = 0;
  std::atomic<bool> done = false;
};

class Transfers::Wait final : public Work {
 public:
  Wait(Transfers& owner, int peer, std::shared_ptr<Transfer> transfer)
      : owner_(owner), peer_(peer), transfer_(std::move(transfer)) {}

  void wait(const Deadline& deadline) override {
    const Members& members = owner_.members_;
    while (!transfer_->done) {
      members.wait(
          members.futex_of(members.rank()), [&] { return owner_.advance_all() || transfer_->done; },
          [&](int member) { return member == peer_; }, deadline);
      if (!transfer_->done && deadline.expired()) throw timeout_error(deadline);
    }
    if (transfer_->refused) throw CallsDiffer(transfer_->refused);
  }

 private:
  Transfers& owner_;
  int peer_;
  std::shared_ptr<Transfer> transfer_;
};

std::unique_ptr<Work> Transfers::start(const Primitive& primitive) {
  const bool sends = primitive.kind == Primitive::Kind::kSend;
  const at::Tensor& tensor = primitive.transferred();
  const auto transfer = std::make_shared<Transfer>(tensor, memory_of(tensor), primitive.tag,
                                                   CallHeader::of(primitive));
  const std::scoped_lock lock(mutex_);
  members_.require_present(primitive.peer);
  PeerQueues& queues = queues_[primitive.peer];
  (sends ? queues.sends : queues.receives).push_back(transfer);
  if (!sends) queues.unannounced.push_back(primitive.tag);
  advance(primitive.peer, queues);
  return std::make_unique<Wait>(*this, primitive.peer, transfer);
}

void Transfers::drop_all() {
  // Destroyed after the lock is released, because freeing a tensor may need the GIL.
  std::map<int, PeerQueues> dropped;
  const std::scoped_lock lock(mutex_);
  dropped.swap(queues_);
}

std::size_t Transfers::cell_bytes(int size) {
  constexpr std::size_t kBytesToAllPeers = 256 << 10;
  constexpr std::size_t kSmallest = 4 << 10;
  return std::max(kSmallest, kBytesToAllPeers / kCells / (size - 1) / kLinePair * kLinePair);
}

std::size_t Transfers::ring_stride(int size) {
  return sizeof(RingBuffer) + (kCells * cell_bytes(size));
}

Transfers::RingBuffer& Transfers::ring_buffer(int from, int to) const {
  const int size = members_.size();
  return *reinterpret_cast<RingBuffer*>(memory_ + ((from * size + to) * ring_stride(size)));
}

Transfers::Cell& Transfers::cell(RingBuffer& ring, std::uint64_t number) const {
  auto* first = reinterpret_cast<std::byte*>(&ring + 1);
  return *reinterpret_cast<Cell*>(first + (number % kCells * cell_bytes(members_.size())));
}

bool Transfers::advance_all() {
  const std::scoped_lock lock(mutex_);
  bool moved = false;
  for (auto& [peer, queues] : queues_) {
    if (!queues.sends.empty() || !queues.receives.empty()) moved |= advance(peer, queues);
  }
  return moved;
}

bool Transfers::advance(int peer, PeerQueues& queues) {
  const bool took = take_cell(peer, queues);
  if (!fill_cell(peer, queues) && !took) return false;
  members_.futex_of(peer).wake_all();
  return true;
}

bool Transfers::take_cell(int peer, PeerQueues& queues) {
  RingBuffer& in = ring_buffer(peer, members_.rank());
  if (in.taken == in.filled) return false;
  Cell& next = cell(in, in.taken);
  if (next.announces) {
    queues.expected.insert(next.tag);
  } else {
    const auto receive = std::ranges::find(queues.receives, next.tag, &Transfer::tag);
    Transfer& transfer = **receive;
    const std::size_t length =
        std::min(cell_bytes(members_.size()) - sizeof(Cell), next.message_bytes - transfer.moved);
    if (transfer.moved == 0 && !transfer.header.accepts(next.header))
      transfer.refused = next.header;
    if (!transfer.refused)
      std::copy_n(next.data(), length, transfer.memory.data() + transfer.moved);
    transfer.moved += length;
    if (transfer.moved == next.message_bytes) {
      transfer.done = true;
      queues.receives.erase(receive);
    }
  }
  ++in.taken;
  return true;
}

bool Transfers::fill_cell(int peer, PeerQueues& queues) {
  RingBuffer& out = ring_buffer(members_.rank(), peer);
  if (queues.unannounced.empty() && queues.expected.empty()) return false;
  if (out.filled - out.taken == kCells) return false;
  Cell& next = cell(out, out.filled);
  if (!queues.unannounced.empty()) {
    next.tag = queues.unannounced.front();
    next.announces = true;
    queues.unannounced.pop_front();
    ++out.filled;
    return true;
  }
  const auto send = std::ranges::find_if(
      queues.sends, [&](const auto& each) { return queues.expected.contains(each->tag); });
  if (send == queues.sends.end()) return false;
  Transfer& transfer = **send;
  const auto piece =
      piece_of(transfer.memory, transfer.moved, cell_bytes(members_.size()) - sizeof(Cell));
  next = {.tag = transfer.tag, .message_bytes = transfer.memory.size(), .header = transfer.header};
  std::ranges::copy(piece, next.data());
  ++out.filled;
  transfer.moved += piece.size();
  if (transfer.moved == transfer.memory.size()) {
    queues.expected.erase(queues.expected.find(transfer.tag));
    transfer.done = true;
    queues.sends.erase(send);
  }
  return true;
}

}  // namespace rankmesh::detail::shm
