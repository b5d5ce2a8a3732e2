#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

/// Protects a job from the forked children of its ranks, such as a DataLoader's workers.
///
/// Only the forking thread exists in a child, and the job's shared memory and sockets are still the
/// parent's. So the child must neither use the job's objects nor destroy them. It must not keep the
/// job's descriptors open either, because peers learn that a rank has died when those close.
///
/// Any thread may call these functions.
namespace rankmesh::detail {

/// How many forks lie between the process that loaded the library and this one.
extern int fork_depth;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

/// Remembers the process in which an object was made. A check costs one load from memory.
class ProcessStamp {
 public:
  [[nodiscard]] bool is_inherited() const { return depth_ != fork_depth; }
  /// In a child, throws an AbortedError that says why `what` cannot be used.
  void require_own(std::string_view what) const {
    if (is_inherited()) refuse(what);
  }

 private:
  [[noreturn]] static void refuse(std::string_view what);

  int depth_ = fork_depth;
};

/// Makes sure that a forked child never destroys `object`, even if it drops all its pointers to it.
void keep_alive_in_children(const std::shared_ptr<void>& object);

/// Marks descriptors as the job's for as long as it lives. In a forked child, claimed descriptors
/// lead to /dev/null. Gloo and c10d do not expose their sockets, so those are claimed by address.
using Claim = std::shared_ptr<void>;

Claim claim_descriptor(int number);
/// Claims the socket that listens on `port`, and the connections that it has accepted.
Claim claim_listener(std::uint16_t port);
/// Claims the sockets that are connected to `port` on `host`, which is a numeric address. An empty
/// `host` matches every address.
Claim claim_connections_to(const std::string& host, std::uint16_t port);

/// Shuts down the connections that these claims cover, and waits briefly for their owner to close
/// them. Use it for a library that has no safe way to interrupt its own connections.
void shut_down_connections(const std::vector<Claim>& claims);

/// Sets close-on-exec on every claimed descriptor, for a library that does not do so itself.
/// Otherwise a program that is started without running the fork handlers, as by system(), would
/// inherit the library's sockets.
void close_claimed_descriptors_on_exec();

/// Returns whether this process has a TCP socket that listens on `port`.
bool listens_here(std::uint16_t port);

}  // namespace rankmesh::detail
