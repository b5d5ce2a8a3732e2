#include "rankmesh/control/network.h"

#include <fcntl.h>
#include <ifaddrs.h>

#include <asio/io_context.hpp>
#include <asio/ip/host_name.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/ip/udp.hpp>
#include <asio/ip/v6_only.hpp>
#include <charconv>
#include <map>
#include <thread>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/control/errors.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;
using asio::ip::tcp;
using IpAddresses = std::vector<asio::ip::address>;

/// Returns the host's addresses. IPv4 comes first, because a host often has an IPv6 address but no
/// IPv6 route.
IpAddresses resolve(const std::string& host) {
  asio::io_context io;
  asio::error_code error;
  IpAddresses addresses;
  for (const auto& found :
       tcp::resolver(io).resolve(host, "0", tcp::resolver::numeric_service, error))
    addresses.push_back(found.endpoint().address());
  if (error) throw SetupError(fmt::format("cannot resolve {}: {}", quote(host), error.message()));
  std::ranges::stable_partition(addresses, &asio::ip::address::is_v4);
  return addresses;
}

/// Listens on the first of the addresses that works. Returns nothing if the port is taken.
std::optional<Listener> listen_on_first(const IpAddresses& addresses, std::uint16_t port) {
  asio::io_context io;
  asio::error_code error;
  for (const asio::ip::address& address : addresses) {
    tcp::acceptor acceptor(io);
    if (acceptor.open(tcp::endpoint(address, port).protocol(), error)) continue;
    fcntl(acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
    acceptor.set_option(tcp::acceptor::reuse_address(true));
    if (address.is_v6()) acceptor.set_option(asio::ip::v6_only(false));
    if (!acceptor.bind({address, port}, error) && !acceptor.listen(SOMAXCONN, error)) {
      const std::uint16_t bound = acceptor.local_endpoint().port();
      return Listener(acceptor.release(), bound);
    }
    if (error == asio::error::address_in_use) return std::nullopt;
  }
  throw SetupError(fmt::format("cannot listen on port {}: {}", port, error.message()));
}

/// Connects and hangs up.
asio::error_code try_connect(const tcp::endpoint& to, Duration timeout) {
  asio::io_context io;
  tcp::socket socket(io);
  asio::error_code outcome = asio::error::timed_out;
  socket.async_connect(to, [&](const asio::error_code& error) { outcome = error; });
  io.run_for(timeout);
  return outcome;
}

}  // namespace

Address parse_address(const std::string& text) {
  const std::size_t colon = text.rfind(':');
  Address address{text.substr(0, colon)};
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data() + colon + 1, last, address.port);
  if (colon == std::string::npos || colon == 0 || error != std::errc() || end != last ||
      address.port == 0)
    throw ArgumentError(quote(text) + " is not of the form HOST:PORT, such as node1:29500");
  if (address.host.starts_with('[') && address.host.ends_with(']'))
    address.host = address.host.substr(1, address.host.size() - 2);
  return address;
}

std::string host_name() {
  return asio::ip::host_name();
}

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

bool is_this_host(const std::string& host) {
  asio::io_context io;
  return std::ranges::any_of(resolve(host), [&](const asio::ip::address& address) {
    const asio::ip::udp::endpoint any_port(address, 0);
    asio::ip::udp::socket socket(io);
    asio::error_code error;
    return !socket.open(any_port.protocol(), error) && !socket.bind(any_port, error);
  });
}

std::string interface_address(const std::string& interface) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0)
    throw SetupError("cannot list the network interfaces: " +
                     std::generic_category().message(errno));
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::map<std::string, std::string> addresses;
  for (const tcp& protocol : {tcp::v4(), tcp::v6()}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || protocol.family() != entry->ifa_addr->sa_family) continue;
      tcp::endpoint found(protocol, 0);
      std::memcpy(found.data(), entry->ifa_addr, found.size());
      addresses.emplace(entry->ifa_name, found.address().to_string());
    }
  }
  if (const auto found = addresses.find(interface); found != addresses.end()) return found->second;
  std::vector<std::string> known;
  for (const auto& [name, address] : addresses)
    known.push_back(fmt::format("{} ({})", name, address));
  throw SetupError(
      fmt::format("host {} has no interface {} with an address; set runtime.interface or "
                  "GLOO_SOCKET_IFNAME to one of {}",
                  host_name(), quote(interface), fmt::join(known, ", ")));
}

std::string address_towards(const std::string& host) {
  asio::io_context io;
  asio::error_code error;
  for (const asio::ip::address& address : resolve(host)) {
    asio::ip::udp::socket socket(io);
    if (!socket.connect({address, 1}, error)) return socket.local_endpoint().address().to_string();
  }
  throw SetupError(
      fmt::format("host {} has no route to {}: {}", host_name(), host, error.message()));
}

std::optional<Listener> listen_for(const std::string& host, std::uint16_t port) {
  // A socket on IPv6's wildcard address accepts IPv4 connections too.
  const IpAddresses any = {asio::ip::address_v6::any(), asio::ip::address_v4::any()};
  return listen_on_first(host == "localhost" || is_loopback(host) ? resolve(host) : any, port);
}

Listener listen_on(const std::string& address) {
  if (auto listener = listen_on_first({asio::ip::make_address(address)}, 0))
    return std::move(*listener);
  throw SetupError("no port is free on " + address);
}

std::optional<std::string> wait_for_listener(const std::string& host, std::uint16_t port,
                                             const Deadline& deadline) {
  for (Duration pause = 2ms;; pause = std::min<Duration>(pause * 2, 250ms)) {
    std::string why_not;
    try {
      for (const asio::ip::address& address : resolve(host)) {
        const asio::error_code error =
            try_connect({address, port}, std::clamp<Duration>(deadline.remaining(), 100ms, 5s));
        if (!error) return std::nullopt;
        if (why_not.empty()) why_not = error.message();
      }
    } catch (const SetupError& error) {
      // In a cluster, a name may come into being only once its host has started.
      why_not = error.what();
    }
    if (deadline.expired()) return why_not;
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace rankmesh::detail
