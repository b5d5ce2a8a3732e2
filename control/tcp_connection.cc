#include "rankmesh/control/tcp_connection.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <asio/post.hpp>
#include <utility>

#include "rankmesh/control/errors.h"
#include "rankmesh/control/log.h"

namespace rankmesh::detail {
namespace {

constexpr const char* kEnded = "its process has ended, or has closed its collection";
constexpr int kWithoutBlockingOrSignal = MSG_DONTWAIT | MSG_NOSIGNAL;

}  // namespace

void TcpConnection::accept(asio::ip::tcp::socket socket, Events events) {
  adopt(std::move(socket), std::move(events));
  greet();
}

void TcpConnection::dial(asio::ip::tcp::socket socket, const asio::ip::tcp::endpoint& to,
                         std::string route, Events events) {
  if (closed_) return;
  dialing_ = claim_connections_to(to.address().to_string(), to.port());
  // If this fails, so does connecting.
  asio::error_code ignored;
  std::ignore = socket.open(to.protocol(), ignored);
  adopt(std::move(socket), std::move(events));
  route_ = std::move(route);
  socket_->async_connect(to, [this, self = shared_from_this()](const asio::error_code& error) {
    if (closed_) return;
    if (!error) return greet();
    if (error == asio::error::connection_refused || error == asio::error::connection_reset)
      return lose(PeerState::kEnded, kEnded);
    lose(PeerState::kUnreachable, *route_ + " (" + error.message() + ")");
  });
}

void TcpConnection::adopt(asio::ip::tcp::socket socket, Events events) {
  asio::error_code ignored;
  std::ignore = socket.set_option(asio::ip::tcp::no_delay(true), ignored);
  fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
  context_.open.insert(shared_from_this());
  events_ = std::make_shared<Events>(std::move(events));
  const std::scoped_lock lock(mutex_);
  socket_.emplace(std::move(socket));
}

// A new socket has room for the handshake, so sending cannot block. If it fails, the next read
// reports that.
void TcpConnection::greet() {
  route_.reset();
  if (const std::string opening = handshake_.opening(); !opening.empty())
    ::send(socket_->native_handle(), opening.data(), opening.size(), kWithoutBlockingOrSignal);
  read();
}

void TcpConnection::read() {
  greeting_.resize(handshake_.wanted());
  const std::span space = parser_ ? parser_->space() : std::span(greeting_).subspan(greeted_);
  socket_->async_read_some(
      asio::buffer(space.data(), space.size()),
      [this, self = shared_from_this()](const asio::error_code& error, std::size_t count) {
        if (error) lose_to(error);
        if (closed_) return;
        if (parser_) {
          take_messages(count);
        } else {
          take_handshake(count);
        }
        if (!closed_) read();
      });
}

void TcpConnection::take_handshake(std::size_t count) {
  greeted_ += count;
  if (greeted_ < greeting_.size()) return;
  greeted_ = 0;
  try {
    if (const std::string answer = handshake_.take(greeting_); !answer.empty())
      ::send(socket_->native_handle(), answer.data(), answer.size(), kWithoutBlockingOrSignal);
  } catch (const PeerError& error) {
    return lose(PeerState::kEnded, error.what());
  }
  if (in_handshake()) return;
  parser_ = std::make_unique<MessageParser>();
  {
    const std::scoped_lock lock(mutex_);
    write();
  }
  if (const auto events = events_; events->opened) events->opened();
}

void TcpConnection::take_messages(std::size_t count) {
  try {
    for (Message& message : parser_->commit(count)) {
      ++context_.messages;
      if (const auto events = events_; events && events->received)
        events->received(std::move(message));
    }
  } catch (const MalformedMessage& error) {
    refuse(error.what());
  } catch (const std::bad_alloc&) {
    refuse("there is no memory for a message");
  }
}

void TcpConnection::lose_to(const asio::error_code& error) {
  const bool was_hung_up = error == asio::error::eof || error == asio::error::connection_reset ||
                           error == asio::error::broken_pipe;
  if (was_hung_up) return lose(PeerState::kEnded, kEnded);
  lose(PeerState::kUnreachable, "the connection has failed (" + error.message() + ")");
}

void TcpConnection::refuse(const std::string& why) {
  report_error("a control connection was closed: " + why);
  lose(PeerState::kEnded, why);
}

void TcpConnection::send(Message message) {
  const std::scoped_lock lock(mutex_);
  if (closed_) return;
  ++context_.messages;
  message.generation = generation;
  // A frozen peer must not make this rank keep the tensors of every call that it has given up.
  if (!queued_.empty() && !message.attachments.empty()) {
    std::erase_if(queued_, [now = std::chrono::steady_clock::now()](const Message& earlier) {
      return earlier.expiry < now;
    });
  }
  queued_.push_back(std::move(message));
  if (writable_) write();
}

void TcpConnection::begin_next_message() {
  Message& message = queued_.front();
  for (std::string& part : std::array{header_of(message), std::move(message.body)}) {
    const auto owner = std::make_shared<std::string>(std::move(part));
    unsent_.push_back({*owner, owner});
  }
  std::ranges::move(message.attachments, std::back_inserter(unsent_));
  queued_.pop_front();
}

// This makes only one system call, so that a large message does not keep the loop from its other
// work.
void TcpConnection::write() {
  if (unsent_.empty() && !queued_.empty()) begin_next_message();
  std::array<iovec, 64> pieces;
  msghdr header{.msg_iov = pieces.data(), .msg_iovlen = std::min(pieces.size(), unsent_.size())};
  for (std::size_t i = 0; i < header.msg_iovlen; ++i)
    pieces[i] = {unsent_[i].bytes.data(), unsent_[i].bytes.size()};
  const int descriptor = socket_->native_handle();
  const auto sent = unsent_.empty() ? 0 : sendmsg(descriptor, &header, kWithoutBlockingOrSignal);
  if (sent < 0 && errno != EAGAIN && errno != EINTR) {
    writable_ = false;
    return void(shutdown(descriptor, SHUT_RDWR));  // The pending read reports the loss.
  }
  std::size_t left = std::max<ssize_t>(sent, 0);
  for (; !unsent_.empty() && unsent_.front().bytes.size() <= left; unsent_.pop_front())
    left -= unsent_.front().bytes.size();
  writable_ = unsent_.empty() && queued_.empty();
  if (writable_) return;

  if (left > 0) unsent_.front().bytes = unsent_.front().bytes.subspan(left);
  asio::post(socket_->get_executor(), [this, self = shared_from_this()] {
    if (closed_) return;
    socket_->async_wait(asio::socket_base::wait_write, [this, self](const asio::error_code&) {
      const std::scoped_lock lock(mutex_);
      if (!closed_) write();
    });
  });
}

void TcpConnection::close() {
  const auto self = shared_from_this();
  {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(closed_, true)) return;
    if (socket_) shutdown(socket_->native_handle(), SHUT_RDWR);
    socket_.reset();
    unsent_.clear();
    queued_.clear();
  }
  events_.reset();
  dialing_.reset();
  context_.open.erase(self);
}

Descriptor TcpConnection::release() {
  Descriptor released;
  {
    const std::scoped_lock lock(mutex_);
    if (socket_) released = Descriptor(socket_->release());
    socket_.reset();
    writable_ = false;
  }
  close();
  return released;
}

void TcpConnection::give_up() {
  if (route_) return lose(PeerState::kUnreachable, *route_ + " (no answer)");
  lose(PeerState::kSilent, "it does not answer");
}

void TcpConnection::on_lost(Lost lost) {
  if (events_) events_->lost = std::move(lost);
}

void TcpConnection::lose(PeerState state, const std::string& why) {
  const auto events = events_;
  close();
  if (events && events->lost) events->lost(state, why);
}

}  // namespace rankmesh::detail
