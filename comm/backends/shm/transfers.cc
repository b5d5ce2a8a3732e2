#include "rankmesh/comm/backends/shm/transfers.h"

#include <algorithm>

#include "rankmesh/comm/backends/shm/collective.h"
#include "rankmesh/control/failure.h"

namespace rankmesh::detail::shm {

/// Its cells follow it.
struct Transfers::Lane {
  alignas(kApart) std::atomic<std::uint64_t> filled;
  alignas(kApart) std::atomic<std::uint64_t> taken;
};

/// Its data follows it.
struct alignas(kApart / 2) Transfers::Cell {
  int tag;
  bool announces;  ///< a receive; otherwise it is a piece of a message
  std::uint64_t message_bytes;
  CallHeader header;

  std::byte* data() { return reinterpret_cast<std::byte*>(this + 1); }
};

struct Transfers::Transfer {
  at::Tensor tensor;
  std::span<std::byte> memory;
  int tag;
  CallHeader header;
  std::optional<CallHeader> refused;  ///< the header of a message that it does not accept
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
          members.bell_of(members.rank()), [&] { return owner_.advance_all() || transfer_->done; },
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
  Traffic& traffic = traffic_[primitive.peer];
  (sends ? traffic.sends : traffic.receives).push_back(transfer);
  if (!sends) traffic.unannounced.push_back(primitive.tag);
  advance(primitive.peer, traffic);
  return std::make_unique<Wait>(*this, primitive.peer, transfer);
}

void Transfers::drop_all() {
  std::map<int, Traffic> dropped;  // after the lock, since freeing a tensor may need the GIL
  const std::scoped_lock lock(mutex_);
  dropped.swap(traffic_);
}

std::size_t Transfers::cell_bytes(int size) {
  constexpr std::size_t kBytesToAllPeers = 256 << 10;
  constexpr std::size_t kSmallest = 4 << 10;
  return std::max(kSmallest, kBytesToAllPeers / kCells / (size - 1) / kApart * kApart);
}

std::size_t Transfers::lane_stride(int size) {
  return sizeof(Lane) + (kCells * cell_bytes(size));
}

Transfers::Lane& Transfers::lane(int from, int to) const {
  const int size = members_.size();
  return *reinterpret_cast<Lane*>(memory_ + ((from * size + to) * lane_stride(size)));
}

Transfers::Cell& Transfers::cell(Lane& lane, std::uint64_t number) const {
  auto* first = reinterpret_cast<std::byte*>(&lane + 1);
  return *reinterpret_cast<Cell*>(first + (number % kCells * cell_bytes(members_.size())));
}

bool Transfers::advance_all() {
  const std::scoped_lock lock(mutex_);
  bool moved = false;
  for (auto& [peer, traffic] : traffic_) {
    if (!traffic.sends.empty() || !traffic.receives.empty()) moved |= advance(peer, traffic);
  }
  return moved;
}

bool Transfers::advance(int peer, Traffic& traffic) {
  const bool took = take_cell(peer, traffic);
  if (!fill_cell(peer, traffic) && !took) return false;
  members_.bell_of(peer).ring();
  return true;
}

bool Transfers::take_cell(int peer, Traffic& traffic) {
  Lane& in = lane(peer, members_.rank());
  if (in.taken == in.filled) return false;
  Cell& next = cell(in, in.taken);
  if (next.announces) {
    traffic.expected.insert(next.tag);
  } else {
    const auto receive = std::ranges::find(traffic.receives, next.tag, &Transfer::tag);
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
      traffic.receives.erase(receive);
    }
  }
  ++in.taken;
  return true;
}

bool Transfers::fill_cell(int peer, Traffic& traffic) {
  Lane& out = lane(members_.rank(), peer);
  if (traffic.unannounced.empty() && traffic.expected.empty()) return false;
  if (out.filled - out.taken == kCells) return false;
  Cell& next = cell(out, out.filled);
  if (!traffic.unannounced.empty()) {
    next.tag = traffic.unannounced.front();
    next.announces = true;
    traffic.unannounced.pop_front();
    ++out.filled;
    return true;
  }
  const auto send = std::ranges::find_if(
      traffic.sends, [&](const auto& each) { return traffic.expected.contains(each->tag); });
  if (send == traffic.sends.end()) return false;
  Transfer& transfer = **send;
  const auto piece =
      piece_of(transfer.memory, transfer.moved, cell_bytes(members_.size()) - sizeof(Cell));
  next = {.tag = transfer.tag, .message_bytes = transfer.memory.size(), .header = transfer.header};
  std::ranges::copy(piece, next.data());
  ++out.filled;
  transfer.moved += piece.size();
  if (transfer.moved == transfer.memory.size()) {
    traffic.expected.erase(traffic.expected.find(transfer.tag));
    transfer.done = true;
    traffic.sends.erase(send);
  }
  return true;
}

}  // namespace rankmesh::detail::shm
