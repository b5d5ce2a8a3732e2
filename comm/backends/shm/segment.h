#pragma once

#include <sys/types.h>
#include <unistd.h>

#include <cstddef>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

namespace rankmesh::detail::shm {

/// Two cache lines, since processors fetch them in pairs. What members write lies this far apart.
inline constexpr std::size_t kApart = 128;

/// How another process of this user opens a segment, for as long as its maker has it.
struct Ticket {
  std::string path;  ///< of the maker's descriptor, under /proc
  std::string name;  ///< random, so that no other file passes for it

  auto fields() { return std::tie(path, name); }
};

/// Memory that the members of one communicator share. It starts as zeros, takes pages only where it
/// is used, and is in no folder: it is gone with the last member, however that one ends.
/// Constructors throw a std::runtime_error that says why this process cannot have it.
class Segment {
 public:
  /// A new one, for member 0.
  explicit Segment(std::size_t bytes);
  Segment(const Ticket& ticket, std::size_t bytes, int member);

  [[nodiscard]] const Ticket& ticket() const { return ticket_; }
  [[nodiscard]] std::byte* at(std::size_t offset) const { return memory_.get() + offset; }
  /// False once that member has let go of it, or its process has ended. It asks the kernel.
  [[nodiscard]] bool is_held_by(int member) const;
  /// In a child of the member's process, which is no member.
  [[nodiscard]] bool is_inherited() const { return getpid() != process_; }

 private:
  class File {
   public:
    File(int descriptor, const std::string& what);
    File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
    ~File() { descriptor_ < 0 || close(descriptor_); }
    [[nodiscard]] int get() const { return descriptor_; }

   private:
    int descriptor_;
  };

  static File open_by(const Ticket& ticket);
  void take_part(std::size_t bytes, int member);

  Ticket ticket_;
  File file_;
  pid_t process_ = getpid();
  std::shared_ptr<std::byte> memory_;
  std::shared_ptr<std::byte> hold_;
};

}  // namespace rankmesh::detail::shm
