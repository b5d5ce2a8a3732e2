#pragma once

#include <span>

#include "rankmesh/comm/backends/shm/members.h"
#include "rankmesh/comm/core/digest.h"

namespace rankmesh::detail::shm {

/// The part of a round between nodes that happens within one node. Every member hands its digest
/// and its data to member 0, the leader, which deals with the other nodes and then publishes one
/// result. The other members sleep once in a round, and send nothing over the network.
///
/// One buffer for each purpose is enough. A member writes again only after it has read the result,
/// and the leader publishes again only after all have written. Only one thread at a time may use
/// this class, and its waits throw what Members::wait() does.
class LeaderRound {
 public:
  /// The size of each member's buffer, and of the result's.
  static constexpr std::size_t kBufferBytes = 256 << 10;

  static std::size_t bytes_for(int size) { return (size + 1) * sizeof(Buffer); }
  /// `memory` is the part of the segment that holds the buffers, of bytes_for() bytes.
  LeaderRound(const Members& members, std::byte* memory)
      : members_(members), buffers_(reinterpret_cast<Buffer*>(memory), members.size() + 1) {}

  /// Begins a round, with this member's digest and data.
  void contribute(const Digest& digest, std::span<const std::byte> data);

  /// The leader waits for all contributions, and gets their merged digest.
  Digest collect(const Deadline& deadline) const;
  [[nodiscard]] std::byte* contribution_of(int member) const {
    return buffers_[member].data.data();
  }
  /// The leader ends the round, once it has written the result.
  void publish(bool calls_agree) const;

  /// Waits for the end of the round. Throws CallsDiffer unless the calls of the whole group agree.
  void await_result(const Deadline& deadline) const;
  [[nodiscard]] std::byte* result() const { return buffers_.back().data.data(); }

 private:
  struct alignas(kLinePair) Buffer {
    std::atomic<std::uint64_t> round;
    Digest digest;
    bool calls_agree;
    alignas(kLinePair / 2) std::array<std::byte, kBufferBytes> data;
  };

  [[nodiscard]] bool has_contributed(int member) const { return buffers_[member].round >= round_; }
  [[nodiscard]] bool all_have_contributed() const;

  const Members& members_;
  std::span<Buffer> buffers_;  // The last one holds the result.
  std::uint64_t round_ = 0;
};

}  // namespace rankmesh::detail::shm
