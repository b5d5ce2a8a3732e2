#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "rankmesh/control/descriptor.h"
#include "rankmesh/control/message.h"

namespace rankmesh::detail {

/// The result of trying to reach a rank. None of these values is proof. For example, a firewall
/// that rejects a connection also gives kEnded. Lifelines provides proof that a process has ended.
enum class PeerState : std::uint8_t {
  kAnswers,
  kSilent,       ///< Its port accepts connections, but nothing reads from them.
  kEnded,        ///< Its process is gone, or has closed its collection.
  kUnreachable,  ///< The network has no route to it.
};

/// Carries messages between two endpoints, in order. An idle connection uses no CPU and never times
/// out.
class Connection {
 public:
  using Lost = std::function<void(PeerState, const std::string& why)>;
  /// The callbacks of a connection. Each may be empty, and all run on the event loop.
  struct Events {
    std::function<void(Message)> received;
    Lost lost;
    std::function<void()> opened;  ///< Runs once the peer has completed the handshake.
  };

  virtual ~Connection() = default;

  /// Sends or queues the message, and never blocks. Any thread may call it. If the connection has
  /// been lost, the message is dropped.
  virtual void send(Message message) = 0;

  // Only the event loop may call the methods below.

  /// Closes the connection. What has already been written is still delivered, and no callback runs
  /// afterwards.
  virtual void close() = 0;
  /// Closes the connection and runs the `lost` callback. The peer is reported as silent, or as
  /// unreachable if its host has not answered either.
  virtual void give_up() = 0;
  /// Replaces the `lost` callback.
  virtual void on_lost(Lost lost) = 0;
  /// Hands the open socket to the caller, and drops whatever has not been written. It may be called
  /// only from a callback or a message handler, and no callback runs afterwards.
  virtual Descriptor release() = 0;
};

using ConnectionPtr = std::shared_ptr<Connection>;

}  // namespace rankmesh::detail
