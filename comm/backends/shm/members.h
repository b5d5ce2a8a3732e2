#pragma once

#include <atomic>
#include <cstdint>
#include <span>

#include <c10/util/FunctionRef.h>

#include "rankmesh/comm/backends/shm/segment.h"
#include "rankmesh/control/deadline.h"

namespace rankmesh::detail::shm {

/// In a segment: what members sleep on. While none does, ringing it costs one load.
struct alignas(kLinePair) Futex {
  /// After a sequentially consistent store of what they wait for.
  void wake_all();

  std::atomic<std::uint32_t> wakeups;
  std::atomic<std::uint32_t> sleepers;
};

/// The members of a segment, as one of them sees them and waits for them. Thread-safe.
class Members {
 public:
  static std::size_t bytes_for(int size) { return size * sizeof(Member); }
  /// They take the start of the segment.
  Members(const Segment& segment, int rank, int size);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(members_.size()); }
  /// For what all wait for together, and for what concerns one member.
  [[nodiscard]] Futex& common_futex() const { return members_[0].common_futex; }
  [[nodiscard]] Futex& futex_of(int member) const { return members_[member].futex; }
  [[nodiscard]] bool has_left(int member) const { return members_[member].left; }

  /// Spins briefly and then sleeps, until `done`. Throws once a member that it `needs` has left or
  /// died, once this one has left, and at the deadline.
  void wait(Futex& futex, c10::function_ref<bool()> done, c10::function_ref<bool(int)> needs,
            const Deadline& deadline) const;
  /// Throws as wait() does, if that member or this one has left.
  void require_present(int member) const;
  /// Ends this member's waits, and the others' waits for it.
  void leave() const;

 private:
  struct Member {
    std::atomic<bool> left;
    std::atomic<int> core;  ///< on which it last began to wait
    Futex futex;
    Futex common_futex;  ///< the first member's alone is used
  };

  [[nodiscard]] bool spin(c10::function_ref<bool()> done, c10::function_ref<bool(int)> needs) const;
  [[nodiscard]] bool any(c10::function_ref<bool(int)> holds) const;

  const Segment& segment_;
  int rank_;
  std::span<Member> members_;
};

}  // namespace rankmesh::detail::shm
