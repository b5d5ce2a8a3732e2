#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

#include <c10/core/ScalarType.h>

#include "rankmesh/reshard/geometry/box.h"

namespace rankmesh::detail::reshard {

/// Lengths are counted in slots, each of which holds whole elements of any dtype.
inline constexpr std::int64_t kSlotBytes = 16;

/// A box of one of a rank's shards, and the dtype in which it travels.
struct Piece {
  int shard = 0;
  c10::ScalarType dtype = c10::kByte;
  Box box;

  [[nodiscard]] std::int64_t bytes() const {
    return box.numel() * static_cast<std::int64_t>(c10::elementSize(dtype));
  }
  [[nodiscard]] std::int64_t slots() const { return (bytes() + kSlotBytes - 1) / kSlotBytes; }
};

/// Pieces laid end to end, each from the start of a slot. A rank may have millions.
class Pieces {
 public:
  class Reader;
  using Visit = c10::function_ref<void(const Piece&)>;

  static constexpr int kMostDims = 64;

  void add(const Piece& piece);
  void for_each(Visit visit) const;
  /// The same pieces, each of the shard that `shard_of` gives for it.
  [[nodiscard]] Pieces renumbered(c10::function_ref<int(const Piece&)> shard_of) &&;

  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  [[nodiscard]] std::int64_t slots() const { return slots_; }

  auto fields() { return std::tie(words_, bytes_, slots_); }

 private:
  /// Returns the index of the next.
  std::size_t read(std::size_t index, Piece& piece) const;

  std::vector<std::int64_t> words_;  // a piece's shard, dtype and dims in one, and then its corners
  std::int64_t bytes_ = 0;
  std::int64_t slots_ = 0;
};

/// Cuts the pieces into consecutive stretches. Two that are given equal boxes cut them alike.
class Pieces::Reader {
 public:
  explicit Reader(const Pieces& pieces) : pieces_(&pieces) {}

  /// Visits what lies between the last position and this slot, as pieces of its own.
  void read_to(std::int64_t slot, Visit visit);

 private:
  const Pieces* pieces_;
  std::size_t next_ = 0;
  Piece current_;
  std::int64_t start_ = 0, position_ = 0, end_ = 0;  // in slots; the first and last are current_'s
};

}  // namespace rankmesh::detail::reshard
