#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <tuple>

#include "rankmesh/control/descriptor.h"

namespace rankmesh::detail::shm {

/// The size of two cache lines, which processors fetch as a pair. Data that different members write
/// is kept this far apart, to avoid false sharing.
inline constexpr std::size_t kLinePair = 128;

/// What another process of the same user needs to open a segment. It is valid for as long as the
/// creator has the segment.
struct SegmentAddress {
  std::string path;  ///< The creator's file descriptor, as a path under /proc.
  std::string name;  ///< It is random, so that no other file can be mistaken for this one.

  auto fields() { return std::tie(path, name); }
};

/// The memory that the members of one communicator share. It starts as zeros, and takes pages only
/// where it is used. It has no name in the file system, so it disappears with its last member,
/// however that process ends. Forked children do not inherit it.
///
/// The constructors throw a std::runtime_error that says why this process cannot map it.
class Segment {
 public:
  /// Creates a segment, as member 0.
  explicit Segment(std::size_t bytes);
  /// Maps the segment that member 0 has created.
  Segment(const SegmentAddress& address, std::size_t bytes, int member);

  [[nodiscard]] const SegmentAddress& address() const { return address_; }
  [[nodiscard]] std::byte* at(std::size_t offset) const { return memory_.get() + offset; }
  /// Returns false once `member` has unmapped the segment or its process has ended. It costs a
  /// system call.
  [[nodiscard]] bool is_held_by(int member) const;

 private:
  static Descriptor open_at(const SegmentAddress& address);
  void attach(std::size_t bytes, int member);

  SegmentAddress address_;
  Descriptor file_;
  std::shared_ptr<std::byte> memory_;
  std::shared_ptr<std::byte> lock_mapping_;
};

}  // namespace rankmesh::detail::shm
