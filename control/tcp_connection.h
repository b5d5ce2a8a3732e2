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

/// A sender writes from its own thread while the socket has room, and the loop does the rest.
class TcpConnection final : public Connection, public std::enable_shared_from_this<TcpConnection> {
 public:
  /// What an endpoint's connections have in common. It outlives those that are not closed.
  struct Context {
    std::unordered_set<std::shared_ptr<TcpConnection>> open;
    std::atomic<std::int64_t> messages = 0;  ///< sent and received
  };

  TcpConnection(Context& context, Handshake handshake, int generation)
      : generation(generation), context_(context), handshake_(std::move(handshake)) {}

  // On the event loop. One of the first two starts it.

  void accept(asio::ip::tcp::socket socket, Events events);
  /// `route` names both addresses.
  void dial(asio::ip::tcp::socket socket, const asio::ip::tcp::endpoint& to, std::string route,
            Events events);
  [[nodiscard]] bool in_handshake() const { return !closed_ && handshake_.wanted() > 0; }
  void lose(PeerState state, const std::string& why);
  /// Loses it for what the peer has sent, and reports that.
  void refuse(const std::string& why);

  void send(Message message) override;
  void close() override;
  void give_up() override;
  void on_lost(Lost lost) override;
  Descriptor release() override;

  /// That of the endpoint which uses it, and with which it ends.
  std::atomic<int> generation;

 private:
  void adopt(asio::ip::tcp::socket socket, Events events);
  void lose_to(const asio::error_code& error);
  void greet();
  void read();
  void take_handshake(std::size_t count);
  void take_messages(std::size_t count);
  /// With the mutex held.
  void begin_next_message();
  void write();

  Context& context_;
  Handshake handshake_;
  std::optional<std::string> route_;  // until the peer's host has answered
  std::string greeting_;              // as much of the handshake's next part as has come
  std::size_t greeted_ = 0;
  std::unique_ptr<MessageParser> parser_;  // once the handshake is done
  std::shared_ptr<Events> events_;
  Claim dialing_;  // the listener's claim covers a connection that was accepted

  std::mutex mutex_;
  std::optional<asio::ip::tcp::socket> socket_;
  std::deque<Attachment> unsent_;  // what is left of one message
  std::deque<Message> queued_;
  bool writable_ = false;  // the handshake is done, and the loop is not waiting for room
  bool closed_ = false;
};

}  // namespace rankmesh::detail
