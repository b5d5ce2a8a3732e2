#include "rankmesh/reshard/geometry/pieces.h"

#include <algorithm>
#include <utility>

namespace rankmesh::detail::reshard {
namespace {

std::int64_t head_of(const Piece& piece) {
  return (std::int64_t{piece.shard} << 16) | (static_cast<int>(piece.dtype) << 8) |
         piece.box.dims();
}

}  // namespace

void Pieces::add(const Piece& piece) {
  words_.push_back(head_of(piece));
  for (int dim = 0; dim < piece.box.dims(); ++dim) {
    words_.push_back(piece.box.begin[dim]);
    words_.push_back(piece.box.end[dim]);
  }
  bytes_ += piece.bytes();
  slots_ += piece.slots();
}

std::size_t Pieces::read(std::size_t index, Piece& piece) const {
  const std::int64_t head = words_[index++];
  const int dims = static_cast<int>(head & 0xff);
  piece.shard = static_cast<int>(head >> 16);
  piece.dtype = static_cast<c10::ScalarType>((head >> 8) & 0xff);
  piece.box.begin.resize(dims);
  piece.box.end.resize(dims);
  for (int dim = 0; dim < dims; ++dim) {
    piece.box.begin[dim] = words_[index++];
    piece.box.end[dim] = words_[index++];
  }
  return index;
}

void Pieces::for_each(Visit visit) const {
  Piece piece;
  for (std::size_t index = 0; index < words_.size(); visit(piece)) index = read(index, piece);
}

Pieces Pieces::renumbered(c10::function_ref<int(const Piece&)> shard_of) && {
  Piece piece;
  for (std::size_t index = 0; index < words_.size();) {
    const std::size_t head = std::exchange(index, read(index, piece));
    piece.shard = shard_of(piece);
    words_[head] = head_of(piece);
  }
  return std::move(*this);
}

void Pieces::Reader::read_to(std::int64_t slot, Visit visit) {
  while (position_ < slot) {
    if (position_ == end_) {
      next_ = pieces_->read(next_, current_);
      start_ = std::exchange(end_, end_ + current_.slots());
    }
    const auto per_slot = static_cast<std::int64_t>(kSlotBytes / c10::elementSize(current_.dtype));
    const std::int64_t first = (position_ - start_) * per_slot;
    position_ = std::min(slot, end_);
    const std::int64_t last = std::min((position_ - start_) * per_slot, current_.box.numel());
    for_each_in_range(current_.box, first, last,
                      [&](const Box& part) { visit({current_.shard, current_.dtype, part}); });
  }
}

}  // namespace rankmesh::detail::reshard
