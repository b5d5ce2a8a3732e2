#include "rankmesh/control/fork.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <compare>
#include <cstring>
#include <filesystem>
#include <functional>
#include <mutex>
#include <set>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/control/deadline.h"
#include "rankmesh/control/errors.h"

namespace rankmesh::detail {

int fork_depth = 0;  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)

namespace {

struct Claimed {
  enum class Kind : std::uint8_t { kDescriptor, kListener, kConnection };
  /// An IPv6 address, or an IPv4 address mapped into IPv6. All zeros match every address.
  using Host = std::array<std::uint8_t, sizeof(in6_addr)>;

  Kind kind;
  int number;  ///< The descriptor or the port, depending on `kind`.
  Host host{};

  auto operator<=>(const Claimed&) const = default;
};

Claimed::Host mapped_to_ipv6(in_addr ipv4) {
  Claimed::Host host = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
  std::memcpy(&host[host.size() - sizeof(ipv4)], &ipv4, sizeof(ipv4));
  return host;
}

Claimed::Host parse_host(const std::string& numeric) {
  if (in_addr ipv4{}; inet_pton(AF_INET, numeric.c_str(), &ipv4) == 1) return mapped_to_ipv6(ipv4);
  Claimed::Host host{};
  inet_pton(AF_INET6, numeric.substr(0, numeric.find('%')).c_str(), host.data());
  return host;
}

Claimed as_claimed(Claimed::Kind kind, const sockaddr_storage& address) {
  if (address.ss_family == AF_INET) {
    const auto& ipv4 = reinterpret_cast<const sockaddr_in&>(address);
    return {kind, ntohs(ipv4.sin_port), mapped_to_ipv6(ipv4.sin_addr)};
  }
  const auto& ipv6 = reinterpret_cast<const sockaddr_in6&>(address);
  return {kind, ntohs(ipv6.sin6_port), std::bit_cast<Claimed::Host>(ipv6.sin6_addr)};
}

/// Lists this process's descriptors. The list may include some that have just been closed.
std::vector<int> open_descriptors() {
  namespace fs = std::filesystem;
  std::vector<int> numbers;
  std::error_code error;  // An exception must not leave a fork's handler.
  for (fs::directory_iterator entry("/proc/self/fd", error);
       !error && entry != fs::directory_iterator(); entry.increment(error))
    numbers.push_back(std::stoi(entry->path().filename()));
  return numbers;
}

bool is_listening(int number) {
  int listens = 0;
  socklen_t length = sizeof(listens);
  return getsockopt(number, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length) == 0 && listens != 0;
}

bool is_among(const std::multiset<Claimed>& claims, int number) {
  using enum Claimed::Kind;
  if (claims.contains({kDescriptor, number})) return true;
  int protocol = 0;
  socklen_t length = sizeof(protocol);
  if (getsockopt(number, SOL_SOCKET, SO_PROTOCOL, &protocol, &length) != 0 ||
      protocol != IPPROTO_TCP)
    return false;
  sockaddr_storage address{};
  length = sizeof(address);
  if (getsockname(number, reinterpret_cast<sockaddr*>(&address), &length) != 0 ||
      (address.ss_family != AF_INET && address.ss_family != AF_INET6))
    return false;
  if (claims.contains({kListener, as_claimed(kListener, address).number})) return true;
  // Unlike getpeername(), this also answers while the socket is connecting.
  if (getsockopt(number, SOL_SOCKET, SO_PEERNAME, &address, &length) != 0) return false;
  const Claimed peer = as_claimed(kConnection, address);
  return claims.contains(peer) || claims.contains({kConnection, peer.number});
}

/// Holds the claims and the objects to keep alive, and acts on them at a fork. It is never
/// destroyed, because detached threads may outlive the static objects.
struct ForkRegistry {
  static ForkRegistry& instance() {
    static auto* registry = new ForkRegistry();
    return *registry;
  }

  ForkRegistry() {
    pthread_atfork([] { instance().mutex.lock(); }, [] { instance().mutex.unlock(); },
                   [] { instance().become_child(); });
  }

  Claim claim(const Claimed& what) {
    const std::scoped_lock lock(mutex);
    const auto release = [this, entry = claims.insert(what), made = ProcessStamp()](Claimed* copy) {
      delete copy;
      const std::scoped_lock releasing(mutex);
      if (!made.is_inherited()) claims.erase(entry);
    };
    return {new Claimed(what), release};
  }

  void become_child() {
    ++fork_depth;
    for (const auto& object : std::exchange(objects, {})) inherited.push_back(object.lock());
    if (!claims.empty()) drop_claimed_descriptors();
    claims.clear();
    mutex.unlock();
  }

  /// Points each claimed descriptor at /dev/null. The numbers stay in use, so code that remembers
  /// one cannot reach a file that the child opens later.
  void drop_claimed_descriptors() const {
    for (const int number : open_descriptors()) {
      if (!is_among(claims, number)) continue;
      close(number);
      const int null = open("/dev/null", O_RDWR | O_CLOEXEC);
      if (null == number) continue;
      dup3(null, number, O_CLOEXEC);
      close(null);
    }
  }

  std::mutex mutex;
  std::vector<std::weak_ptr<void>> objects;
  std::vector<std::shared_ptr<void>> inherited;
  std::multiset<Claimed> claims;
};

/// Forks must be counted from the start, since a stamp can be made before anything is claimed.
// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
[[maybe_unused]] const ForkRegistry& registry_from_the_start = ForkRegistry::instance();

}  // namespace

void ProcessStamp::refuse(std::string_view what) {
  throw AbortedError(fmt::format(
      "{} cannot be used in this process (pid {}), which is a forked child of the rank that owns "
      "it, such as a DataLoader's worker; make the call in the rank itself",
      what, getpid()));
}

void keep_alive_in_children(const std::shared_ptr<void>& object) {
  ForkRegistry& registry = ForkRegistry::instance();
  const std::scoped_lock lock(registry.mutex);
  std::erase_if(registry.objects, [](const auto& earlier) { return earlier.expired(); });
  registry.objects.push_back(object);
}

Claim claim_descriptor(int number) {
  return ForkRegistry::instance().claim({Claimed::Kind::kDescriptor, number});
}

Claim claim_listener(std::uint16_t port) {
  return ForkRegistry::instance().claim({Claimed::Kind::kListener, port});
}

Claim claim_connections_to(const std::string& host, std::uint16_t port) {
  return ForkRegistry::instance().claim({Claimed::Kind::kConnection, port, parse_host(host)});
}

void shut_down_connections(const std::vector<Claim>& claims) {
  constexpr Duration kTimeToClose(100);
  std::multiset<Claimed> covered;
  for (const Claim& claim : claims) covered.insert(*static_cast<const Claimed*>(claim.get()));
  const auto is_connection = [&](int number) {
    return !is_listening(number) && is_among(covered, number);
  };
  std::vector<int> numbers = open_descriptors();
  std::erase_if(numbers, std::not_fn(is_connection));
  for (const int number : numbers) {
    // Its owner may close it at any time, and another socket may then get its number.
    const int copy = fcntl(number, F_DUPFD_CLOEXEC, 0);
    if (is_connection(copy)) shutdown(copy, SHUT_RDWR);
    close(copy);
  }
  const Deadline deadline(kTimeToClose);
  while (!deadline.expired() && std::ranges::any_of(numbers, is_connection)) deadline.pause();
}

void close_claimed_descriptors_on_exec() {
  ForkRegistry& registry = ForkRegistry::instance();
  for (const int number : open_descriptors()) {
    if (fcntl(number, F_GETFD) != 0) continue;
    const std::scoped_lock lock(registry.mutex);
    if (is_among(registry.claims, number)) fcntl(number, F_SETFD, FD_CLOEXEC);
  }
}

bool listens_here(std::uint16_t port) {
  const std::multiset<Claimed> on_port = {{Claimed::Kind::kListener, port}};
  return std::ranges::any_of(open_descriptors(), [&](int number) {
    return is_listening(number) && is_among(on_port, number);
  });
}

}  // namespace rankmesh::detail
