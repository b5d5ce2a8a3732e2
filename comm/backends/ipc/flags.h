#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "rankmesh/comm/backends/shm/segment.h"

namespace rankmesh::detail::ipc {

/// Counters in shared host memory, by which the streams of processes on one GPU wait for each
/// other. The host can end a wait for a counter by writing it. That is why these are used and not
/// CUDA's IPC events, where nothing ends the wait for a dead process.
///
/// Every counter has one writer and one waiter, so ending one member's waits affects no other
/// member. A stream whose waits were ended goes on with wrong data, though, and passes it on. So
/// each member also has a *gate*, for which it waits at the end of every launch, and a member that
/// gives up first closes the gates of those to whom it still owes data.
class Flags {
 public:
  enum class Counter : std::uint8_t {
    kRound,     ///< The number of rounds of collectives for which the writer has staged its data.
    kProduced,  ///< How far the writer has filled its ring to the waiter.
    kConsumed,  ///< How far the writer has emptied the waiter's ring to it.
  };

  static std::size_t bytes_for(int size);

  /// Registers the segment with CUDA. Throws a std::runtime_error that says why that failed.
  Flags(const shm::Segment& segment, int rank, int size);
  Flags(const Flags&) = delete;
  Flags& operator=(const Flags&) = delete;
  ~Flags();

  // One thread at a time may call the next four.

  /// Call this before enqueuing the copy that a signal() of `value` will announce. Throws
  /// AbortedError after leave().
  void promise(Counter counter, int peer, std::uint64_t value);
  void signal(Counter counter, int peer, std::uint64_t value, cudaStream_t stream) const;
  /// Makes the stream wait until the peer has signalled at least `value`.
  void await(Counter counter, int peer, std::uint64_t value, cudaStream_t stream);
  void await_gate(cudaStream_t stream) const;

  // Any thread may call the next three. They make no call to CUDA.

  /// Tells the others that this member enqueues nothing more.
  void leave();
  /// Ends this member's waits. Call it after leave(), and again until the streams are idle, because
  /// a peer's stream may write an earlier value afterwards.
  void release_waits() const;
  /// Returns a member that has left or died, and so keeps this member's streams waiting.
  [[nodiscard]] std::optional<int> lost_peer() const;

 private:
  using Word = std::atomic_ref<std::uint32_t>;

  [[nodiscard]] Word word(std::size_t offset) const;
  [[nodiscard]] std::size_t offset_of(Counter counter, int waiter, int writer) const;
  [[nodiscard]] std::size_t index_of(Counter counter, int peer) const;
  void await_word(std::size_t offset, std::uint32_t value, cudaStream_t stream) const;

  const shm::Segment& segment_;
  const int rank_;
  const int size_;
  std::uintptr_t on_device_ = 0;  // The segment's address as the GPU sees it.
  std::vector<std::atomic<std::uint32_t>> awaited_;
  std::mutex mutex_;  // It makes each promise come either before leave() or not at all.
  std::vector<std::uint32_t> promised_;
};

}  // namespace rankmesh::detail::ipc
