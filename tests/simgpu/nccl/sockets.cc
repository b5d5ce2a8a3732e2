#include "rankmesh/tests/simgpu/nccl/sockets.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <thread>

#include "rankmesh/tests/simgpu/cuda/report.h"

namespace simgpu {
namespace {

/// In the abstract namespace, so that it leaves no file behind.
struct Address {
  Address(const std::string& token, int rank) {
    fmt::format_to_n(name.sun_path + 1, sizeof(name.sun_path) - 1, "simgpu/{}/{}", token, rank);
  }
  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&name); }

  sockaddr_un name{.sun_family = AF_UNIX};
};

struct Introduction {
  int rank;
  Lane lane;
};

int checked(int result, const char* what) {
  if (result < 0) fatal(fmt::format("{}: {}", what, std::strerror(errno)));
  return result;
}

int new_socket() {
  return checked(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
}

int dial(const Address& address, Introduction self) {
  const int dialed = new_socket();
  while (connect(dialed, address.get(), sizeof(address.name)) != 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  send(dialed, &self, sizeof(self), MSG_NOSIGNAL);
  return dialed;
}

/// The reads and writes that are left on one socket. The receiver of a message writes its request,
/// and the sender reads and compares that before it writes the bytes.
class Conversation {
 public:
  void add(const Message& message) {
    const bool outgoing = message.channel.outgoing;
    Request& request = requests_.emplace_back(message.label, message.bytes.size());
    parts_.push_back({as_writable_bytes(std::span(&request, 1)), !outgoing,
                      outgoing ? &message : nullptr, &request});
    if (!outgoing && !message.bytes.empty()) parts_.push_back({message.bytes, false});
  }

  /// Goes as far as it can without blocking. False if the peer is gone.
  bool advance(int socket) {
    while (!parts_.empty() && !disagreed_) {
      Part& part = parts_.front();
      const ssize_t moved =
          part.writes
              ? send(socket, part.left.data(), part.left.size(), MSG_DONTWAIT | MSG_NOSIGNAL)
              : recv(socket, part.left.data(), part.left.size(), MSG_DONTWAIT);
      if (moved <= 0) return moved < 0 && (errno == EAGAIN || errno == EINTR);
      part.left = part.left.subspan(moved);
      if (part.left.empty() && part.to_send != nullptr) part = answer(*part.to_send, *part.request);
      if (part.left.empty() && !disagreed_) parts_.pop_front();
    }
    return true;
  }

  [[nodiscard]] bool over() const { return parts_.empty(); }
  [[nodiscard]] pollfd awaited(int socket) const {
    return {disagreed_ ? -1 : socket, static_cast<short>(parts_.front().writes ? POLLOUT : POLLIN)};
  }

 private:
  struct Request {
    Message::Label label;
    std::size_t size;
  };
  struct Part {
    std::span<std::byte> left;
    bool writes;
    const Message* to_send = nullptr;  ///< if this part reads the receiver's request
    const Request* request = nullptr;
  };

  Part answer(const Message& message, const Request& request) {
    disagreed_ = request.label != message.label;
    if (disagreed_) {
      warn(fmt::format("NCCL hangs: this rank is in {}, and member {} in {}", message.label.data(),
                       message.channel.peer, request.label.data()));
    }
    if (request.size == message.bytes.size()) return {message.bytes, true};
    std::vector<std::byte>& resized =
        resized_.emplace_back(message.bytes.begin(), message.bytes.end());
    resized.resize(request.size, std::byte{0xff});
    return {resized, true};
  }

  std::deque<Part> parts_;
  std::list<Request> requests_;
  std::list<std::vector<std::byte>> resized_;
  bool disagreed_ = false;
};

}  // namespace

Sockets::Sockets(const std::string& token, int rank, int size)
    : rank_(rank),
      peers_(size, {-1, -1, -1, -1}),
      interrupted_(checked(eventfd(0, EFD_CLOEXEC), "eventfd")) {
  const int listener = new_socket();
  checked(bind(listener, Address(token, rank).get(), sizeof(sockaddr_un)), "bind");
  checked(listen(listener, 2 * size), "listen");
  for (int peer = 0; peer < size; ++peer) {
    for (const Lane lane : {Lane::kCollectives, Lane::kTransfers}) {
      if (peer != rank) peers_[peer][slot_of(lane, true)] = dial({token, peer}, {rank, lane});
    }
  }
  for (int missing = 2 * (size - 1); missing > 0; --missing) {
    const int accepted =
        checked(TEMP_FAILURE_RETRY(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC)), "accept");
    Introduction peer{};
    if (TEMP_FAILURE_RETRY(recv(accepted, &peer, sizeof(peer), MSG_WAITALL)) == sizeof(peer))
      peers_[peer.rank][slot_of(peer.lane, false)] = accepted;
  }
  close(listener);
}

Sockets::~Sockets() {
  for (const auto& sockets : peers_) {
    for (const int socket : sockets) close(socket);
  }
  close(interrupted_);
}

Sockets::Outcome Sockets::move(std::span<const Message> messages) const {
  std::map<int, Conversation> by_socket;
  for (const Message& message : messages) {
    const auto [peer, lane, outgoing] = message.channel;
    by_socket[peers_.at(peer)[slot_of(lane, outgoing)]].add(message);
  }
  for (int patience = 0;; patience = -1) {
    std::vector<pollfd> awaited = {{interrupted_, POLLIN}};
    for (const auto& [socket, conversation] : by_socket) {
      if (!conversation.over()) awaited.push_back(conversation.awaited(socket));
    }
    if (awaited.size() == 1) return Outcome::kDone;
    poll(awaited.data(), awaited.size(), patience);
    if (awaited[0].revents != 0) return Outcome::kInterrupted;
    for (auto& [socket, conversation] : by_socket) {
      if (!conversation.advance(socket)) return Outcome::kPeerLost;
    }
  }
}

void Sockets::interrupt() const {
  eventfd_write(interrupted_, 1);
}

void Sockets::wait_for_interrupt() const {
  pollfd awaited{interrupted_, POLLIN};
  TEMP_FAILURE_RETRY(poll(&awaited, 1, -1));
}

}  // namespace simgpu
