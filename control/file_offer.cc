#include "rankmesh/control/file_offer.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <cstring>
#include <memory>
#include <system_error>
#include <vector>

#include "rankmesh/control/crypto.h"

namespace rankmesh::detail {
namespace {

/// Returns the result of a system call, and throws if that is negative.
template <typename Result>
Result checked(Result result, const char* what) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), what);
  return result;
}

Descriptor local_socket() {
  return Descriptor(
      checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket"));
}

/// Calls bind() or connect() with a name in the abstract namespace.
int at_name(decltype(&connect) call, const Descriptor& socket, const std::string& name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = name.copy(&address.sun_path[1], sizeof(address.sun_path) - 1);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address),
              offsetof(sockaddr_un, sun_path) + 1 + length);
}

bool has_peer_of_this_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t length = sizeof(peer);
  return getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 &&
         peer.uid == geteuid();
}

/// A message of one byte, with room for one descriptor.
struct FileMessage {
  char byte = 0;
  iovec content{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &content,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = control.size()};
};

struct FileServer {
  void run(const std::stop_token& stop) {
    const std::stop_callback wake(stop, [&] { eventfd_write(stopping.get(), 1); });
    while (!stop.stop_requested()) {
      std::vector<pollfd> watched = {{stopping.get(), POLLIN}, {listener.get(), POLLIN}};
      for (const Descriptor& taker : takers) watched.push_back({taker.get(), POLLIN});
      poll(watched.data(), watched.size(), -1);
      Descriptor taker(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      // Without a free descriptor nobody can be served. Closing tells those who are waiting.
      if (!taker && (errno == EMFILE || errno == ENFILE) && takers.empty()) return;
      if (taker && has_peer_of_this_user(taker)) takers.push_back(std::move(taker));
      std::erase_if(takers, [&](const Descriptor& each) { return answer(each); });
    }
  }

  /// Returns false if the taker has yet to send its token.
  [[nodiscard]] bool answer(const Descriptor& taker) const {
    std::string shown(token.size(), 0);
    const ssize_t length = recv(taker.get(), shown.data(), shown.size(), 0);
    if (length < 0 && errno == EAGAIN) return false;
    if (length != std::ssize(token) || !digests_match(shown, token)) return true;
    FileMessage message;
    cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
    *rights = {
        .cmsg_len = CMSG_LEN(sizeof(int)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    const int number = file.get();
    std::memcpy(CMSG_DATA(rights), &number, sizeof(number));
    sendmsg(taker.get(), &message.header, MSG_NOSIGNAL);
    return true;
  }

  Descriptor file;
  std::string token;
  Descriptor listener = local_socket();
  Descriptor stopping{checked(eventfd(0, EFD_CLOEXEC), "eventfd")};
  std::vector<Descriptor> takers;
};

}  // namespace

FileOffer::FileOffer(const Descriptor& file)
    : address_{"rankmesh-offer-" + random_text(), random_bytes(kDigestBytes)} {
  auto server = std::make_shared<FileServer>(FileServer{
      Descriptor(checked(fcntl(file.get(), F_DUPFD_CLOEXEC, 0), "dup")), address_.token});
  checked(at_name(bind, server->listener, address_.socket), "bind");
  checked(listen(server->listener.get(), SOMAXCONN), "listen");
  server_ =
      Thread("rankmesh-offer", [server = std::move(server)](const std::stop_token& stop) mutable {
        std::exchange(server, nullptr)->run(stop);
      });
}

Descriptor take_offered_file(const FileOffer::Address& address, const Deadline& deadline,
                             const std::stop_token& stop) {
  const auto require_time = [&] {
    if (deadline.expired() || stop.stop_requested())
      throw std::runtime_error("its owner does not answer");
  };
  const Descriptor socket = local_socket();
  for (; at_name(connect, socket, address.socket) != 0; deadline.pause()) {
    if (errno != EAGAIN)
      throw std::runtime_error("its owner has ended, or is in another network namespace");
    require_time();
  }
  if (!has_peer_of_this_user(socket)) throw std::runtime_error("it belongs to another user");
  send(socket.get(), address.token.data(), address.token.size(), MSG_NOSIGNAL);
  constexpr int kMillisecondsBetweenChecks = 50;
  for (pollfd reply{socket.get(), POLLIN}; poll(&reply, 1, kMillisecondsBetweenChecks) != 1;)
    require_time();
  FileMessage message;
  if (recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC) != 1)
    throw std::runtime_error("its owner has ended, or has refused to hand it over");
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights == nullptr) throw std::runtime_error("this process has too many open files");
  int number = -1;
  std::memcpy(&number, CMSG_DATA(rights), sizeof(number));
  return Descriptor(number);
}

}  // namespace rankmesh::detail
