#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include <c10/util/FunctionRef.h>

#include "rankmesh/comm/backends/shm/segment.h"
#include "rankmesh/control/deadline.h"

namespace rankmesh::detail::shm {

/// A word in shared memory on which members sleep until another wakes them.
struct alignas(kLinePair) Futex {
  /// Wakes every sleeper, and costs only one load if there is none. Call it after a sequentially
  /// consistent store to whatever they are waiting for.
  void wake_all();

  std::atomic<std::uint32_t> wakeups;
  std::atomic<std::uint32_t> sleepers;
};

/// One member's view of all the members of a segment. It tells which of them are still there, and
/// waits for them. Any thread may call it.
class Members {
 public:
  static std::size_t bytes_for(int size) { return size * sizeof(Member); }
  /// The members' state takes the first bytes_for(size) bytes of `segment`, which must outlive
  /// this.
  Members(const Segment& segment, int rank, int size);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }
  /// All members sleep on the common futex when they wait for a round. Each sleeps on its own futex
  /// when it waits for a transfer.
  [[nodiscard]] Futex& common_futex() const { return members_[0].common_futex; }
  [[nodiscard]] Futex& futex_of(int member) const { return members_[member].futex; }
  [[nodiscard]] bool has_left(int member) const { return members_[member].left; }

  /// Spins briefly and then sleeps on `futex`, until `done` returns true. Throws PeerError if a
  /// member for which `needs` returns true has left or died, AbortedError if this member has left,
  /// and TimeoutError at the deadline.
  void wait(Futex& futex, c10::function_ref<bool()> done, c10::function_ref<bool(int)> needs,
            const Deadline& deadline) const;
  /// Does the same without spinning, for waits that involve the network.
  void sleep(Futex& futex, c10::function_ref<bool()> done, c10::function_ref<bool(int)> needs,
             const Deadline& deadline) const;
  /// Throws AbortedError if this member has left, and PeerError if `member` has.
  void require_present(int member) const;
  /// Marks this member as gone. That fails its own waits, and the others' waits for it.
  void leave() const;

 private:
  struct Member {
    std::atomic<bool> left;
    std::atomic<int> core;  ///< The CPU core on which it last began to wait.
    Futex futex;
    Futex common_futex;  ///< Only that of member 0 is used.
  };

  [[nodiscard]] bool spin(c10::function_ref<bool()> done, c10::function_ref<bool(int)> needs) const;
  [[nodiscard]] bool any(c10::function_ref<bool(int)> holds) const;

  const Segment& segment_;
  int rank_;
  std::span<Member> members_;
};

}  // namespace rankmesh::detail::shm
