#pragma once

#include <optional>
#include <string>
#include <tuple>

#include "rankmesh/comm/backends/ipc/device_memory.h"
#include "rankmesh/comm/backends/ipc/flags.h"
#include "rankmesh/control/deadline.h"

namespace rankmesh::detail::ipc {

/// What another process on the GPU needs in order to map a Staging.
struct StagingAddress {
  shm::SegmentAddress flags;
  std::string memory;
  std::int64_t slot_bytes = 0;
  auto fields() { return std::tie(flags, memory, slot_bytes); }
};

/// What the members of a communicator that are on one GPU share: flags, and GPU memory of a fixed
/// size through which all data passes. Collectives use two *halves* in turn, and each half has a
/// *slot* for every member. Transfers use a *ring* for each sender and receiver.
///
/// The constructors throw a std::runtime_error that says why this process cannot use it.
class Staging {
 public:
  /// Allocates on the current GPU, as member 0. A link gets no halves.
  Staging(int size, bool is_link);
  /// Maps what member 0 has allocated.
  Staging(const StagingAddress& address, int rank, int size, const Deadline& deadline,
          const std::stop_token& stop);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  /// Only member 0 has an address, and only until it calls stop_offering().
  [[nodiscard]] StagingAddress address() const;
  void stop_offering() { segment_->stop_offering(); }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] Flags& flags() { return flags_; }
  [[nodiscard]] std::size_t slot_bytes() const { return slot_bytes_; }
  [[nodiscard]] std::size_t ring_bytes() const;
  [[nodiscard]] std::byte* half(std::uint64_t round) const;
  [[nodiscard]] std::byte* ring(int sender, int receiver) const;

  /// Member 0 may free the memory only after the others have unmapped it. This waits for that, and
  /// returns at once on the other members. If the deadline passes, the destructor leaves the memory
  /// to be freed when a later Staging is made or destroyed.
  void await_unmapping(const Deadline& deadline) const;

 private:
  [[nodiscard]] std::size_t bytes_of_rings() const;

  const int rank_;
  const int size_;
  const std::size_t slot_bytes_;
  // A member holds the segment for as long as it maps the memory, so this comes first.
  const std::shared_ptr<shm::Segment> segment_;
  Flags flags_;
  DeviceMemory memory_;
};

}  // namespace rankmesh::detail::ipc
