#pragma once

#include <cstddef>
#include <memory>
#include <optional>

#include "rankmesh/control/file_offer.h"

namespace rankmesh::detail::shm {

/// The size of two cache lines, which processors fetch as a pair. Data that different members write
/// is kept this far apart, to avoid false sharing.
inline constexpr std::size_t kLinePair = 128;

/// What another process of the same user needs to open a segment.
using SegmentAddress = FileOffer::Address;

/// The memory that the members of one communicator share. It starts as zeros, and takes pages only
/// where it is used. It has no name in the file system, so it disappears with its last member,
/// however that process ends. Forked children do not inherit it.
///
/// The constructors throw a std::runtime_error that says why this process cannot map it.
class Segment {
 public:
  /// Creates a segment, as member 0, and offers it to the others.
  explicit Segment(std::size_t bytes);
  /// Maps the segment that member 0 offers.
  Segment(const SegmentAddress& address, std::size_t bytes, int member, const Deadline& deadline,
          const std::stop_token& stop = {});

  /// Only member 0 has an address, and only until it calls stop_offering().
  [[nodiscard]] const SegmentAddress& address() const { return offer_.value().address(); }
  /// Frees the thread and the socket that hand the segment to other members.
  void stop_offering() { offer_.reset(); }

  [[nodiscard]] std::byte* at(std::size_t offset) const { return memory_.get() + offset; }
  /// Returns false once `member` has unmapped the segment or its process has ended. It costs a
  /// system call.
  [[nodiscard]] bool is_held_by(int member) const;

 private:
  void attach(std::size_t bytes, int member);

  Descriptor file_;
  std::optional<FileOffer> offer_;
  std::shared_ptr<std::byte> memory_;
  std::shared_ptr<std::byte> lock_mapping_;
};

}  // namespace rankmesh::detail::shm
