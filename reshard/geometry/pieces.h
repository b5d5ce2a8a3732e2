#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

#include <c10/core/ScalarType.h>

#include "rankmesh/reshard/geometry/box.h"

namespace rankmesh::detail::reshard {

/// Lengths are counted in *slots* of this many bytes. A slot holds a whole number of elements of
/// any dtype.
inline constexpr std::int64_t kSlotBytes = 16;

/// A box of one of a rank's shards, and the dtype in which it is sent.
struct Piece {
  int shard = 0;
  c10::ScalarType dtype = c10::kByte;
  Box box;

  [[nodiscard]] std::int64_t bytes() const {
    return box.numel() * static_cast<std::int64_t>(c10::elementSize(dtype));
  }
  [[nodiscard]] std::int64_t slots() const { return (bytes() + kSlotBytes - 1) / kSlotBytes; }
};

/// A list of pieces that are laid end to end, each starting at a slot. It is stored compactly,
/// because a rank may have millions.
class Pieces {
 public:
  class Reader;
  using Visit = c10::function_ref<void(const Piece&)>;

  static constexpr int kMostDims = 64;

  void add(const Piece& piece);
  void for_each(Visit visit) const;
  /// Returns the same pieces, with the shard index of each replaced by what `shard_of` returns for
  /// it.
  [[nodiscard]] Pieces renumbered(c10::function_ref<int(const Piece&)> shard_of) &&;

  [[nodiscard]] std::int64_t bytes() const { return bytes_; }
  [[nodiscard]] std::int64_t slots() const { return slots_; }

  auto fields() { return std::tie(words_, bytes_, slots_); }

 private:
  /// Reads the piece that starts at word `index`, and returns the index of the next piece.
  std::size_t read(std::size_t index, Piece& piece) const;

  /// Each piece is one word that holds its shard, dtype and number of dimensions, followed by the
  /// corners of its box.
  std::vector<std::int64_t> words_;
  std::int64_t bytes_ = 0;
  std::int64_t slots_ = 0;
};

/// Reads a list of pieces in consecutive ranges of slots, and splits a piece where a range ends
/// inside it. Two readers split lists of equal boxes and dtypes in the same way. The list must
/// outlive the reader.
class Pieces::Reader {
 public:
  explicit Reader(const Pieces& pieces) : pieces_(&pieces) {}

  /// Visits the pieces, or parts of pieces, from where the previous call stopped up to `slot`.
  void read_to(std::int64_t slot, Visit visit);

 private:
  const Pieces* pieces_;
  std::size_t next_ = 0;
  Piece current_;
  /// Where `current_` starts, how far the reader has come, and where `current_` ends, all in slots.
  std::int64_t start_ = 0, position_ = 0, end_ = 0;
};

}  // namespace rankmesh::detail::reshard
