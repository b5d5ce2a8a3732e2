#pragma once

#include "rankmesh/comm/backends/shm/members.h"
#include "rankmesh/comm/core/digest.h"

namespace rankmesh::detail::shm {

/// How collectives move data. In a round every member writes on a board of its own, they meet, and
/// each may then read all boards. A member has two and takes them in turn: by the time it comes
/// back to one, all have met again, and so have finished reading it. For one thread at a time.
class Rounds {
 public:
  static std::size_t bytes_for(int size) { return 2UL * size * staging_stride(size); }
  Rounds(const Members& members, std::byte* memory);

  /// A board is a slot for each member.
  [[nodiscard]] std::size_t slot_bytes() const { return slot_bytes_; }
  [[nodiscard]] std::size_t staging_bytes() const { return slot_bytes_ * members_.size(); }
  /// This member's, for the next round.
  [[nodiscard]] std::byte* own_staging() const { return staging(members_.rank(), round_ + 1); }
  /// As that member wrote it for the last round. An answer that is written there before the next
  /// round is on that member's own_board() after it.
  [[nodiscard]] std::byte* staging_of(int member) const { return staging(member, round_); }

  /// Returns once all have come, with whether any of them `has_more`. Throws CallsDiffer on all of
  /// them unless their digests agree.
  bool barrier(const Digest& digest, const Deadline& deadline, bool has_more = false);

 private:
  /// Right before its board, so that a small call moves one pair of cache lines.
  struct alignas(kLinePair / 2) RoundHeader {
    std::atomic<std::uint64_t> round;
    Digest digest;
    bool has_more;
  };

  static std::size_t slot_bytes_for(int size);
  static std::size_t staging_stride(int size) { return kLinePair + (size * slot_bytes_for(size)); }
  [[nodiscard]] RoundHeader& header_of(int member, std::uint64_t round) const {
    return *reinterpret_cast<RoundHeader*>(memory_ + ((2UL * member + round % 2) * stride_));
  }
  [[nodiscard]] std::byte* staging(int member, std::uint64_t round) const {
    return reinterpret_cast<std::byte*>(&header_of(member, round) + 1);
  }

  const Members& members_;
  std::byte* memory_;
  std::size_t slot_bytes_;
  std::size_t stride_;
  std::uint64_t round_ = 0;
};

}  // namespace rankmesh::detail::shm
