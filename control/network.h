#pragma once

#include <unistd.h>

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "rankmesh/control/address_book.h"
#include "rankmesh/control/deadline.h"
#include "rankmesh/control/fork.h"

/// Addresses are numeric, IPv4 or IPv6. Failures are a SetupError.
namespace rankmesh::detail {

/// From "HOST:PORT" or "[IPv6]:PORT". Throws ArgumentError.
Address parse_address(const std::string& text);

std::string host_name();
bool is_loopback(const std::string& address);
/// Whether the name or address is one of this host's.
bool is_this_host(const std::string& host);

/// The address of an interface of this host. The error for an unknown one lists those that exist.
std::string interface_address(const std::string& interface);
/// The address of this host from which `host` is reached. Nothing is sent.
std::string address_towards(const std::string& host);

/// A listening socket.
class Listener {
 public:
  Listener(int descriptor, std::uint16_t port)
      : descriptor_(descriptor), port_(port), claim_(claim_listener(port)) {}
  Listener(Listener&& other) noexcept
      : descriptor_(other.release()), port_(other.port_), claim_(std::move(other.claim_)) {}
  ~Listener() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  [[nodiscard]] std::uint16_t port() const { return port_; }
  /// Whoever takes the socket keeps this listener, or its claim, for as long as that is open.
  int release() { return std::exchange(descriptor_, -1); }
  [[nodiscard]] const Claim& claim() const { return claim_; }

 private:
  int descriptor_;
  std::uint16_t port_;
  Claim claim_;
};

/// Listens on loopback alone if `host` is a loopback address or "localhost", else on every
/// interface. Nothing, if the port is taken.
std::optional<Listener> listen_for(const std::string& host, std::uint16_t port);
/// Listens on a free port of that address alone.
Listener listen_on(const std::string& address);

/// Waits until `host` accepts connections on `port`, trying at least once. Returns why it did not.
std::optional<std::string> wait_for_listener(const std::string& host, std::uint16_t port,
                                             const Deadline& deadline);

}  // namespace rankmesh::detail
