#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "rankmesh/control/descriptor.h"
#include "rankmesh/control/message.h"

namespace rankmesh::detail {

/// What came of trying to reach a rank. None of these is proof: a firewall that rejects a
/// connection looks like kEnded too. See Lifelines for proof.
enum class PeerState : std::uint8_t {
  kAnswers,
  kSilent,       ///< its port takes connections, but nothing reads them
  kEnded,        ///< its process is gone, or has closed its collection
  kUnreachable,  ///< the network does not lead to it
};

/// Messages between two endpoints, in order. While idle it uses no CPU and has no deadline.
class Connection {
 public:
  using Lost = std::function<void(PeerState, const std::string& why)>;
  /// They run on the event loop.
  struct Events {
    std::function<void(Message)> received;
    Lost lost;
    std::function<void()> opened;  ///< the peer's loop has answered the handshake
  };

  virtual ~Connection() = default;

  /// Never blocks, and any thread may call it. On a connection that is lost, it drops the message.
  virtual void send(Message message) = 0;

  // On the event loop alone.

  /// What has been written is still delivered. No event follows.
  virtual void close() = 0;
  /// Loses it, with the peer as silent, or as unreachable if its host has not answered either.
  virtual void give_up() = 0;
  virtual void on_lost(Lost lost) = 0;
  /// Within an event or a handler: gives up the open socket to the caller, and drops whatever has
  /// not been written. No event follows.
  virtual Descriptor release() = 0;
};

using ConnectionPtr = std::shared_ptr<Connection>;

}  // namespace rankmesh::detail
