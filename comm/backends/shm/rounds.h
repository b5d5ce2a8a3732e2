#pragma once

#include "rankmesh/comm/backends/shm/members.h"
#include "rankmesh/comm/core/digest.h"

namespace rankmesh::detail::shm {

/// The rounds in which collectives move data. In a round, every member writes to a staging buffer
/// of its own, all pass a barrier, and each may then read every member's buffer.
///
/// A member has two staging buffers, and alternates between them. By the time it reuses one, all
/// members have passed another barrier, and so have finished reading it. Only one thread at a time
/// may use this class.
class Rounds {
 public:
  static std::size_t bytes_for(int size) { return 2UL * size * staging_stride(size); }
  /// `memory` is the part of the segment that holds the buffers, of bytes_for() bytes.
  Rounds(const Members& members, std::byte* memory);

  /// A staging buffer consists of one slot for each member.
  [[nodiscard]] std::size_t slot_bytes() const { return slot_bytes_; }
  [[nodiscard]] std::size_t staging_bytes() const { return slot_bytes_ * members_.size(); }
  /// Returns the buffer that this member writes for the next round.
  [[nodiscard]] std::byte* own_staging() const { return staging(members_.rank(), round_ + 1); }
  /// Returns the buffer that `member` wrote for the last round. A reply may be written into it
  /// before the next barrier, after which that member finds the reply in its own_staging().
  [[nodiscard]] std::byte* staging_of(int member) const { return staging(member, round_); }

  /// Ends a round. It blocks until all members have arrived, and returns whether any of them passed
  /// `has_more`. If their digests disagree, it throws CallsDiffer on all of them. It also throws
  /// what Members::wait() does.
  bool barrier(const Digest& digest, const Deadline& deadline, bool has_more = false);

 private:
  /// It lies directly before its staging buffer, so that a small call moves only one pair of cache
  /// lines.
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
