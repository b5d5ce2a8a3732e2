#include "rankmesh/reshard/mover.h"

#include <algorithm>
#include <utility>

#include <ATen/ops/empty.h>

#include "rankmesh/comm/ops/buffers.h"
#include "rankmesh/reshard/staging.h"

namespace rankmesh::detail::reshard {
namespace {

/// A smaller piece costs less to copy into a bucket than to send by itself.
constexpr std::int64_t kLargeBytes = 128 << 10;

/// Returns the most padding that is needed to start every message at a slot, when `bytes` are
/// exchanged with `peers` members.
std::int64_t alignment_bytes(std::int64_t bytes, std::int64_t peers) {
  return kSlotBytes * (peers + (bytes / kLargeBytes));
}

/// The pieces that one round keeps in a staging buffer.
struct StagedRound {
  /// It is undefined until some piece has needed it.
  at::Tensor buffer;
  std::vector<Staged> pieces;
};

/// The routes of one direction, to or from all other members.
class OneWayRoutes {
 public:
  OneWayRoutes(Primitive::Kind kind, const std::map<int, Pieces>& routes, Rounds rounds, int self,
               const ShardList& shards, Buffers& buffers)
      : kind_(kind),
        rounds_(rounds),
        shards_(shards),
        device_(buffers.device),
        buffers_(kind == Primitive::Kind::kSend ? buffers.out : buffers.in) {
    for (const auto& [peer, route] : routes) {
      if (peer == self) continue;
      peers_.push_back({peer, &route, Pieces::Reader(route)});
      buffer_bytes_ += rounds.most_bytes(route);
    }
    buffer_bytes_ += alignment_bytes(buffer_bytes_, std::ssize(peers_));
  }

  /// Appends the round's transfers. Each peer gets one bucket that holds all of its small pieces,
  /// and then one transfer for each large piece. Each end decides for itself whether a large piece
  /// must pass through the buffer.
  StagedRound prepare(std::int64_t round, std::vector<Primitive>& transfers) {
    buffer_ = &buffers_[round % buffers_.size()];
    used_ = 0;
    for (Peer& peer : peers_) {
      const auto transfer = [&](const at::Tensor& bytes) {
        transfers.push_back({.kind = kind_, .input = bytes, .output = bytes, .peer = peer.member});
      };
      std::vector<Piece> large;
      const std::int64_t bucket = align(kSlotBytes);
      peer.reader.read_to(rounds_.end_of(round, *peer.route), [&](const Piece& piece) {
        if (piece.bytes() < kLargeBytes) return stage(piece);
        large.push_back(piece);
      });
      if (used_ > bucket) transfer(buffer_->slice(0, bucket, used_));
      for (const Piece& piece : large) {
        const at::Tensor part = shards_.view(piece.shard, piece.box);
        const bool is_direct =
            ops::is_packed(part) && part.scalar_type() == piece.dtype && part.device() == device_;
        const std::int64_t start = align(kSlotBytes);
        if (!is_direct) stage(piece);
        transfer(is_direct ? ops::bytes_of(part) : buffer_->slice(0, start, used_));
      }
    }
    return {*buffer_, std::exchange(staged_, {})};
  }

 private:
  struct Peer {
    int member;
    const Pieces* route;
    Pieces::Reader reader;
  };

  std::int64_t align(std::int64_t bytes) { return used_ = (used_ + bytes - 1) / bytes * bytes; }

  void stage(const Piece& piece) {
    if (!buffer_->defined())
      *buffer_ = at::empty({buffer_bytes_}, at::dtype(at::kByte).device(device_));
    const auto width = static_cast<std::int64_t>(c10::elementSize(piece.dtype));
    staged_.push_back({piece, align(width)});
    used_ += piece.bytes();
  }

  Primitive::Kind kind_;
  Rounds rounds_;
  const ShardList& shards_;
  at::Device device_;
  Buffers::Pair& buffers_;
  std::vector<Peer> peers_;
  std::int64_t buffer_bytes_ = 0;

  // These describe the round that is being prepared.
  at::Tensor* buffer_ = nullptr;
  std::int64_t used_ = 0;
  std::vector<Staged> staged_;
};

void copy_unless_same(const at::Tensor& to, const at::Tensor& from) {
  if (to.const_data_ptr() != from.const_data_ptr()) to.copy_(from);
}

/// Copies the pieces that a member takes from its own sources.
class OwnRoute {
 public:
  OwnRoute(const Pieces& sent, const Pieces& received)
      : route_(sent), sent_(sent), received_(received) {}

  void copy(Rounds rounds, std::int64_t round, const ShardList& sources, const ShardList& targets) {
    const std::int64_t end = rounds.end_of(round, route_);
    Tensors parts;
    sent_.read_to(
        end, [&](const Piece& piece) { parts.push_back(sources.view(piece.shard, piece.box)); });
    auto part = parts.begin();
    received_.read_to(end, [&](const Piece& piece) {
      copy_unless_same(targets.view(piece.shard, piece.box), *part++);
    });
  }

 private:
  const Pieces& route_;
  Pieces::Reader sent_;
  Pieces::Reader received_;
};

}  // namespace

std::int64_t rounds_needed(const Routes& routes, std::int64_t buffer_bytes) {
  const std::int64_t peers = std::max(std::ssize(routes.sends), std::ssize(routes.receives));
  const std::int64_t bytes = buffer_bytes / 2 / std::ssize(Buffers::Pair());
  return Rounds::needed(routes, bytes - alignment_bytes(bytes, peers));
}

void move_all(const Routes& routes, Rounds rounds, int self, const ShardList& sources,
              const ShardList& targets, Buffers& buffers, const StartTransfers& start) {
  OneWayRoutes out(Primitive::Kind::kSend, routes.sends, rounds, self, sources, buffers);
  OneWayRoutes in(Primitive::Kind::kRecv, routes.receives, rounds, self, targets, buffers);
  std::optional<OwnRoute> own;
  if (routes.sends.contains(self)) own.emplace(routes.sends.at(self), routes.receives.at(self));

  std::function<void()> finish_last = [] {};
  for (std::int64_t round = 0; round < rounds.count(); ++round) {
    std::vector<Primitive> transfers;
    StagedRound arriving = in.prepare(round, transfers);
    const StagedRound leaving = out.prepare(round, transfers);
    pack(sources, leaving.pieces, leaving.buffer);
    auto finish = [&, wait = start(std::move(transfers)), arriving = std::move(arriving)] {
      wait();
      unpack(targets, arriving.pieces, arriving.buffer);
    };
    if (own) own->copy(rounds, round, sources, targets);
    std::exchange(finish_last, std::move(finish))();
  }
  finish_last();

  routes.padding.for_each(
      [&](const Piece& piece) { targets.view(piece.shard, piece.box).zero_(); });
  for (const auto& [from, to, box] : routes.repeats)
    copy_unless_same(targets.view(to, box), targets.view(from, box));
}

}  // namespace rankmesh::detail::reshard
