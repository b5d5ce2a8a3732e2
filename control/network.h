#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "rankmesh/control/address_book.h"
#include "rankmesh/control/deadline.h"
#include "rankmesh/control/descriptor.h"

/// Helpers for addresses and listening sockets. An *address* is numeric, in IPv4 or IPv6, while a
/// *host* may also be a name. The functions throw SetupError unless they say otherwise, and any
/// thread may call them.
namespace rankmesh::detail {

/// Parses "HOST:PORT" or "[IPv6]:PORT". Throws ArgumentError if the text is neither.
Address parse_address(const std::string& text);

std::string host_name();
bool is_loopback(const std::string& address);
/// Returns whether the name or address is one of this host's.
bool is_this_host(const std::string& host);

/// Returns the address of one of this host's network interfaces. The error for an unknown interface
/// lists those that exist.
std::string interface_address(const std::string& interface);
/// Returns the local address that this host would use to reach `host`. It sends nothing.
std::string address_towards(const std::string& host);

/// Owns a listening socket, and claims it so that forked children do not inherit it.
class Listener {
 public:
  Listener(int descriptor, std::uint16_t port)
      : claim_(claim_listener(port)), socket_(descriptor), port_(port) {}

  [[nodiscard]] std::uint16_t port() const { return port_; }
  /// Hands the socket to the caller, who must keep this Listener or its claim() for as long as the
  /// socket is open.
  int release() { return socket_.release(); }
  [[nodiscard]] const Claim& claim() const { return claim_; }

 private:
  Claim claim_;  // It comes first, so that it outlives the socket.
  Descriptor socket_;
  std::uint16_t port_;
};

/// Listens on `port` for clients that will connect to `host`. It listens only on loopback if `host`
/// is a loopback address or "localhost", and otherwise on every interface. Returns nothing if the
/// port is taken.
std::optional<Listener> listen_for(const std::string& host, std::uint16_t port);
/// Listens on a free port, and only on the given address.
Listener listen_on(const std::string& address);

/// Waits until `host` accepts a connection on `port`, and tries at least once. Returns nothing on
/// success, and otherwise the reason for the failure.
std::optional<std::string> wait_for_listener(const std::string& host, std::uint16_t port,
                                             const Deadline& deadline);

}  // namespace rankmesh::detail
