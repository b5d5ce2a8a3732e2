#pragma once

#include <stop_token>
#include <string>
#include <tuple>

#include "rankmesh/control/deadline.h"
#include "rankmesh/control/descriptor.h"
#include "rankmesh/control/thread.h"

namespace rankmesh::detail {

/// Hands an open file to this user's other processes on this host, for as long as it lives. The
/// file travels over a Unix socket that has no name in the file system. So the processes must share
/// a network namespace, but may have their own namespaces for users, PIDs and mounts.
class FileOffer {
 public:
  struct Address {
    std::string socket;  ///< Anyone on the host can see this name.
    /// A taker must show it. The kernel's word on who the taker is would not be enough, because it
    /// reports every user as `nobody` in a user namespace that maps none.
    std::string token;

    auto fields() { return std::tie(socket, token); }
  };

  /// Starts a thread that serves the takers. Throws std::system_error if that fails.
  explicit FileOffer(const Descriptor& file);

  [[nodiscard]] const Address& address() const { return address_; }

 private:
  Address address_;
  Thread server_;
};

/// Returns the file of an offer. Throws a std::runtime_error that says why this process cannot have
/// it, also if the deadline passes or `stop` is requested.
Descriptor take_offered_file(const FileOffer::Address& address, const Deadline& deadline,
                             const std::stop_token& stop);

}  // namespace rankmesh::detail
