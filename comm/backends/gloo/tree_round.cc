#include "rankmesh/comm/backends/gloo/tree_round.h"

#include <algorithm>

#include "rankmesh/comm/backends/common/direct_collective.h"
#include "rankmesh/comm/backends/common/ring_order.h"

namespace rankmesh::detail {
namespace {

/// Treats `pieces` as one buffer, and calls `visit` with each contiguous range of the `length`
/// bytes that start at `offset`.
void for_each_range(std::span<const std::span<std::byte>> pieces, std::size_t offset,
                    std::size_t length, const auto& visit) {
  for (const std::span<std::byte> piece : pieces) {
    const std::size_t skipped = std::min(offset, piece.size());
    const std::size_t taken = std::min(length, piece.size() - skipped);
    if (taken > 0) visit(piece.subspan(skipped, taken));
    offset -= skipped;
    length -= taken;
  }
}

void copy_range(std::span<const std::span<std::byte>> pieces, std::size_t offset,
                std::span<std::byte> out) {
  std::byte* to = out.data();
  for_each_range(pieces, offset, out.size(), [&](std::span<std::byte> range) {
    if (range.data() != to) std::ranges::copy(range, to);
    to += range.size();
  });
}

}  // namespace

bool TreeRound::carries(const Primitive& primitive, int size) {
  using enum Primitive::Kind;
  switch (primitive.kind) {
    case kBarrier:
      return true;
    case kAllToAll:
      return false;
    case kBroadcast:
      return primitive.input.nbytes() <= GlooFrame::kMaxPayload;
    case kScatter:
      return primitive.output.nbytes() * size <= GlooFrame::kMaxPayload;
    default:
      // In a star, no frame of a reduction holds the values of more than one member.
      const int members = primitive.reduces() && size <= kLargestFullMesh ? 1 : size;
      return primitive.input.nbytes() * members <= GlooFrame::kMaxPayload;
  }
}

// The tree is a star if all members are connected to one another anyway, and a binomial tree
// otherwise. In both, a subtree is a range of members, so contributions arrive in the members'
// order.
TreeRound::TreeRound(GlooMessages& messages, int rank, int size, const Primitive& primitive,
                     const Deadline& deadline)
    : messages_(messages),
      rank_(rank),
      size_(size),
      primitive_(primitive),
      deadline_(deadline),
      carries_(carries(primitive, size)),
      header_(CallHeader::of(primitive)) {
  using enum Primitive::Kind;
  if (carries_ && primitive.kind == kScatter) {
    for (const at::Tensor& piece : primitive.pieces) payload_.push_back(memory_of(piece));
  } else if (carries_ && (primitive.kind != kBroadcast || rank == primitive.peer)) {
    payload_.push_back(memory_of(primitive.input));
  }

  const bool is_star = size <= kLargestFullMesh;
  const int subtree = rank == 0 ? size : (is_star ? 1 : rank & -rank);
  const int end = size == 2 ? 0 : std::min(subtree, size - rank);
  for (int distance = 1; distance < end; distance += is_star ? 1 : distance)
    children_.push_back(post_receive(rank + distance));
  if (size == 2) {
    parent_ = post_receive(1 - rank);
  } else if (rank > 0) {
    parent_ = post_receive(is_star ? 0 : rank - subtree);
  }
  if (children_.empty()) send(frame_of(payload_), parent_.value().member);
}

void TreeRound::finish() {
  if (size_ == 2) {
    finish_swap();
  } else {
    finish_tree();
  }
  for (const auto& work : sends_) work->wait(deadline_);
  if (!header_.digest.is_agreed()) throw CallsDiffer();
}

void TreeRound::finish_swap() {
  const Neighbour& other = parent_.value();
  other.work->wait(deadline_);
  header_.digest.merge(other.arriving.header().digest);
  if (!carries_ || !header_.digest.is_agreed()) return;
  payload_.insert(rank_ == 0 ? payload_.end() : payload_.begin(), other.arriving.payload());
  if (!primitive_.reduces()) return take_own_part(payload_);
  if (const auto offset = own_offset()) reduce(payload_, *offset, memory_of(primitive_.output));
}

void TreeRound::finish_tree() {
  for (const Neighbour& child : children_) {
    child.work->wait(deadline_);
    header_.digest.merge(child.arriving.header().digest);
    payload_.push_back(child.arriving.payload());
  }
  if (parent_) {
    // If the calls differ, their payloads may not fit into one frame, so drop them.
    if (header_.digest.has_conflict) payload_.clear();
    if (!children_.empty()) send(frame_of(payload_), parent_->member);
    parent_->work->wait(deadline_);
    header_.digest = parent_->arriving.header().digest;
    payload_ = {parent_->arriving.payload()};
  }
  // A received frame's buffer has the largest size, so send the children a copy of the used part.
  std::optional<GlooFrame> down;
  if (!children_.empty()) down = parent_ ? frame_of(payload_) : result_of(payload_);
  for (const Neighbour& child : children_) send(down.value(), child.member);
  if (carries_ && header_.digest.is_agreed())
    take_own_part(down ? Pieces{down->payload()} : payload_);
}

TreeRound::Neighbour TreeRound::post_receive(int member) {
  Neighbour neighbour{member};
  neighbour.work = messages_.start_message(Primitive::Kind::kRecv, neighbour.arriving.bytes(),
                                           member, kCollectiveTag, deadline_);
  return neighbour;
}

void TreeRound::send(const GlooFrame& frame, int member) {
  sends_.push_back(messages_.start_message(Primitive::Kind::kSend, frame.bytes(), member,
                                           kCollectiveTag, deadline_));
}

GlooFrame TreeRound::frame_of(const Pieces& payload) const {
  std::size_t bytes = 0;
  for (const Bytes piece : payload) bytes += piece.size();
  GlooFrame frame(header_, bytes);
  copy_range(payload, 0, frame.payload());
  return frame;
}

GlooFrame TreeRound::result_of(const Pieces& contributions) const {
  if (!carries_ || !header_.digest.is_agreed()) return frame_of({});
  if (!primitive_.reduces()) return frame_of(contributions);
  GlooFrame frame(header_, primitive_.input.nbytes());
  reduce(contributions, 0, frame.payload());
  return frame;
}

void TreeRound::reduce(const Pieces& contributions, std::size_t offset, Bytes out) const {
  const auto values_of = [&](int member) {
    const std::byte* start = nullptr;
    for_each_range(contributions, (member * primitive_.input.nbytes()) + offset, 1,
                   [&](Bytes range) { start = range.data(); });
    return start;
  };
  RingOrder(primitive_.input, size_, primitive_.op)
      .reduce(values_of, offset, out.size(), out.data(), out.data());
}

std::optional<std::size_t> TreeRound::own_offset() const {
  using enum Primitive::Kind;
  const Primitive::Kind kind = primitive_.kind;
  if (kind == kReduce && rank_ != primitive_.peer) return std::nullopt;
  if (kind == kBroadcast && rank_ == primitive_.peer) return std::nullopt;
  return kind == kScatter || kind == kReduceScatter ? rank_ * primitive_.output.nbytes() : 0;
}

void TreeRound::take_own_part(const Pieces& result) const {
  if (primitive_.kind == Primitive::Kind::kGather) {
    for (std::size_t offset = 0; const at::Tensor& piece : primitive_.pieces)
      copy_range(result, std::exchange(offset, offset + piece.nbytes()), memory_of(piece));
  } else if (const auto offset = own_offset()) {
    copy_range(result, *offset, memory_of(primitive_.output));
  }
}

}  // namespace rankmesh::detail
