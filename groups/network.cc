#include "rankmesh/groups/network.h"

#include <fcntl.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <map>
#include <memory>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/comm/errors.h"
#include "rankmesh/topology/spelling.h"

namespace rankmesh::detail {
namespace {

using namespace std::chrono_literals;

std::string error_text(int code = errno) {
  return std::generic_category().message(code);
}

struct Address {
  sockaddr_storage storage{};
  socklen_t length = sizeof(storage);

  [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
};

std::string numeric(const sockaddr* address) {
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
              text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

/// IPv4 first, since a host often has an IPv6 name without an IPv6 route. A null host means "any".
std::vector<Address> resolve(const char* host, std::uint16_t port) {
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host, std::to_string(port).c_str(), &hints, &found);
      error != 0) {
    throw SetupError(fmt::format("cannot resolve {}: {}", quote(host != nullptr ? host : ""),
                                 gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  std::vector<Address> addresses;
  for (; found != nullptr; found = found->ai_next) {
    Address address{.length = found->ai_addrlen};
    std::memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
    addresses.push_back(address);
  }
  std::ranges::stable_partition(
      addresses, [](const Address& address) { return address.storage.ss_family == AF_INET; });
  return addresses;
}

class Socket {
 public:
  Socket(const Address& address, int type)
      : descriptor_(socket(address.storage.ss_family, type | SOCK_CLOEXEC, 0)) {}
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  [[nodiscard]] int get() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }
  void set(int level, int option, int value) const {
    setsockopt(descriptor_, level, option, &value, sizeof(value));
  }
  [[nodiscard]] Address local() const {
    Address address;
    getsockname(descriptor_, address.get(), &address.length);
    return address;
  }

 private:
  int descriptor_;
};

/// Returns 0 or an errno.
int try_connect(Address address, Duration patience) {
  const Socket socket(address, SOCK_STREAM | SOCK_NONBLOCK);
  if (connect(socket.get(), address.get(), address.length) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  pollfd writable{.fd = socket.get(), .events = POLLOUT};
  if (poll(&writable, 1, static_cast<int>(patience.count())) != 1) return ETIMEDOUT;
  int error = 0;
  socklen_t length = sizeof(error);
  getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &error, &length);
  return error;
}

/// Nothing, if the port is taken.
std::optional<Listener> listen_on_first(std::vector<Address> addresses, std::uint16_t port) {
  for (Address& address : addresses) {
    Socket socket(address, SOCK_STREAM);
    socket.set(SOL_SOCKET, SO_REUSEADDR, 1);
    socket.set(IPPROTO_IPV6, IPV6_V6ONLY, 0);
    if (bind(socket.get(), address.get(), address.length) == 0 &&
        listen(socket.get(), SOMAXCONN) == 0) {
      // The port is in the same place in both families.
      const std::uint16_t bound =
          ntohs(reinterpret_cast<const sockaddr_in*>(socket.local().get())->sin_port);
      return Listener{socket.release(), bound};
    }
    if (errno == EADDRINUSE) return std::nullopt;
  }
  throw SetupError(fmt::format("cannot listen on port {}: {}", port, error_text()));
}

}  // namespace

std::string host_name() {
  std::array<char, NI_MAXHOST> name{};
  if (gethostname(name.data(), name.size() - 1) != 0)
    throw SetupError("cannot read this host's name: " + error_text());
  return name.data();
}

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

std::string interface_address(const std::string& interface) {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0)
    throw SetupError("cannot list the network interfaces: " + error_text());
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  std::map<std::string, std::string> addresses;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr != nullptr && std::cmp_equal(entry->ifa_addr->sa_family, family))
        addresses.emplace(entry->ifa_name, numeric(entry->ifa_addr));
    }
  }
  if (const auto found = addresses.find(interface); found != addresses.end()) return found->second;
  std::vector<std::string> known;
  known.reserve(addresses.size());
  for (const auto& [name, address] : addresses)
    known.push_back(fmt::format("{} ({})", name, address));
  throw SetupError(
      fmt::format("host {} has no interface {} with an address; set runtime.interface or "
                  "GLOO_SOCKET_IFNAME to one of {}",
                  host_name(), quote(interface), fmt::join(known, ", ")));
}

std::string address_towards(const std::string& host) {
  for (Address& address : resolve(host.c_str(), 1)) {
    const Socket socket(address, SOCK_DGRAM);
    if (connect(socket.get(), address.get(), address.length) == 0)
      return numeric(socket.local().get());
  }
  throw SetupError(fmt::format("host {} has no route to {}: {}", host_name(), host, error_text()));
}

std::optional<Listener> listen_for(const std::string& host, std::uint16_t port) {
  const bool local = host == "localhost" || is_loopback(host);
  std::vector<Address> addresses = resolve(local ? host.c_str() : nullptr, port);
  // IPv6's "any" takes IPv4 too.
  if (!local) std::ranges::reverse(addresses);
  return listen_on_first(std::move(addresses), port);
}

Listener listen_on(const std::string& address) {
  if (const auto listener = listen_on_first(resolve(address.c_str(), 0), 0)) return *listener;
  throw SetupError("no port is free on " + address);
}

int try_connect(const std::string& address, std::uint16_t port, Duration patience) {
  return try_connect(resolve(address.c_str(), port).front(), patience);
}

std::optional<std::string> wait_for_listener(const std::string& host, std::uint16_t port,
                                             const Deadline& deadline) {
  for (Duration pause = 2ms;; pause = std::min<Duration>(pause * 2, 250ms)) {
    std::string why_not;
    try {
      for (const Address& address : resolve(host.c_str(), port)) {
        const int error =
            try_connect(address, std::clamp<Duration>(deadline.remaining(), 100ms, 5s));
        if (error == 0) return std::nullopt;
        if (why_not.empty()) why_not = error_text(error);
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
