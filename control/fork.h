#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

/// What a forked child does with its parent's job.
///
/// Only the forking thread exists in a child, and the job's memory and sockets are shared with the
/// parent. So the child must neither use the job's objects nor destroy them. It must not hold the
/// job's descriptors either, since peers learn of a death by their closing.
namespace rankmesh::detail {

/// How many forks lie between the process that loaded the library and this one.
extern int fork_depth;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

/// Remembers the process in which an object was made. Asking costs one load.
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

/// A child never destroys the object, whatever becomes of its pointers there.
void keep_alive_in_children(const std::shared_ptr<void>& object);

/// While a claim lives, the descriptors that it covers are the job's. In a child they lead to
/// /dev/null. Gloo and c10d do not show their sockets, so those are claimed by address.
using Claim = std::shared_ptr<void>;

Claim claim_descriptor(int number);
/// The socket that listens on the port, and those that it has accepted.
Claim claim_listener(std::uint16_t port);
/// The sockets that are connected to that port of a numeric address, or of any if it is empty.
Claim claim_connections_to(const std::string& host, std::uint16_t port);

/// Shuts down the connections that these claims cover, and waits briefly for their owner to close
/// them. It is for a library that has no safe way to do so.
void shut_down_connections(const std::vector<Claim>& claims);

/// For a library that does not do so itself. A program that is started without a fork, as by
/// system(), would otherwise inherit its sockets.
void close_claimed_descriptors_on_exec();

/// Returns whether this process has a TCP socket that listens on `port`.
bool listens_here(std::uint16_t port);

}  // namespace rankmesh::detail
