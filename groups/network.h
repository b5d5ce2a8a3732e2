#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "rankmesh/comm/core/deadline.h"

/// Addresses are numeric, IPv4 or IPv6. Failures are a SetupError.
namespace rankmesh::detail {

std::string host_name();
bool is_loopback(const std::string& address);

/// The address of an interface of this host. The error for an unknown one lists those that exist.
std::string interface_address(const std::string& interface);
/// The address of this host from which `host` is reached. Nothing is sent.
std::string address_towards(const std::string& host);

struct Listener {
  int descriptor;
  std::uint16_t port;
};

/// Listens on loopback alone if `host` is a loopback address or "localhost", else on every
/// interface. Port 0 takes a free one. Nothing, if the port is taken.
std::optional<Listener> listen_for(const std::string& host, std::uint16_t port);

/// Listens on a free port of that address alone.
Listener listen_on(const std::string& address);

/// Connects and hangs up. Returns 0 or an errno.
int try_connect(const std::string& address, std::uint16_t port, Duration patience);

/// Waits until `host` accepts connections on `port`. Returns why it did not, at the deadline.
std::optional<std::string> wait_for_listener(const std::string& host, std::uint16_t port,
                                             const Deadline& deadline);

}  // namespace rankmesh::detail
