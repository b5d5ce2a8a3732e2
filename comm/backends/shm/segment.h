#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <tuple>

#include "rankmesh/control/descriptor.h"

namespace rankmesh::detail::shm {

/// Two cache lines, since processors fetch them in pairs. What members write lies this far apart.
inline constexpr std::size_t kLinePair = 128;

/// How another process of this user opens a segment, for as long as its maker has it.
struct SegmentAddress {
  std::string path;  ///< of the maker's descriptor, under /proc
  std::string name;  ///< random, so that no other file passes for it

  auto fields() { return std::tie(path, name); }
};

/// Memory that the members of one communicator share. It starts as zeros, takes pages only where it
/// is used, and is in no folder: it is gone with the last member, however that one ends. Forked
/// children do not get it.
/// Constructors throw a std::runtime_error that says why this process cannot have it.
class Segment {
 public:
  /// A new one, for member 0.
  explicit Segment(std::size_t bytes);
  Segment(const SegmentAddress& address, std::size_t bytes, int member);

  [[nodiscard]] const SegmentAddress& address() const { return address_; }
  [[nodiscard]] std::byte* at(std::size_t offset) const { return memory_.get() + offset; }
  /// False once that member has let go of it, or its process has ended. It asks the kernel.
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
