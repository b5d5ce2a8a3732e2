#pragma once

#include <asio/ip/tcp.hpp>
#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <unordered_set>

#include "rankmesh/control/connection.h"
#include "rankmesh/control/fork.h"
#include "rankmesh/control/handshake.h"

namespace rankmesh::detail {

/// A Connection over TCP. A sender writes from its own thread while the socket has room, and the
/// event loop writes the rest and does all the reading.
class TcpConnection final : public Connection, public std::enable_shared_from_this<TcpConnection> {
 public:
  /// The state that all connections of one event loop share. It must outlive every connection that
  /// is still open.
  struct Context {
    std::unordered_set<std::shared_ptr<TcpConnection>> open;
    std::atomic<std::int64_t> messages = 0;  ///< Counts those sent and those received.
  };

  TcpConnection(Context& context, Handshake handshake, int generation)
      : generation(generation), context_(context), handshake_(std::move(handshake)) {}

  // Only the event loop may call these five methods. Either accept() or dial() starts the
  // connection.

  void accept(asio::ip::tcp::socket socket, Events events);
  /// `route` is the text to report if `to` cannot be reached. It names both addresses.
  void dial(asio::ip::tcp::socket socket, const asio::ip::tcp::endpoint& to, std::string route,
            Events events);
  [[nodiscard]] bool in_handshake() const { return !closed_ && handshake_.wanted() > 0; }
  /// Closes the connection, and runs its `lost` callback.
  void lose(PeerState state, const std::string& why);
  /// Prints that the peer sent something unacceptable, and calls lose().
  void refuse(const std::string& why);

  void send(Message message) override;
  void close() override;
  void give_up() override;
  void on_lost(Lost lost) override;
  Descriptor release() override;

  /// The generation of the endpoint that uses this connection. The connection closes when that
  /// endpoint stops.
  std::atomic<int> generation;

 private:
  void adopt(asio::ip::tcp::socket socket, Events events);
  void lose_to(const asio::error_code& error);
  void greet();
  void read();
  void take_handshake(std::size_t count);
  void take_messages(std::size_t count);
  /// The caller of these two methods must hold the mutex.
  void begin_next_message();
  void write();

  Context& context_;
  Handshake handshake_;
  std::optional<std::string> route_;  // Set until the peer's host has answered.
  std::string greeting_;              // Receives the next step of the handshake.
  std::size_t greeted_ = 0;
  std::unique_ptr<MessageParser> parser_;  // Null until the handshake is complete.
  std::shared_ptr<Events> events_;
  Claim dialing_;  // An accepted connection is covered by the listener's claim instead.

  std::mutex mutex_;
  std::optional<asio::ip::tcp::socket> socket_;
  std::deque<Attachment> unsent_;  // What is left of the message that is being written.
  std::deque<Message> queued_;
  bool writable_ = false;  // The handshake is complete, and the loop is not waiting for room.
  bool closed_ = false;
};

}  // namespace rankmesh::detail
