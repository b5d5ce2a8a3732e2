#pragma once

#include <functional>
#include <memory>
#include <string>

#include "rankmesh/comm/core/call.h"
#include "rankmesh/comm/core/primitive.h"
#include "rankmesh/control/deadline.h"

namespace c10d {
class Backend;
}  // namespace c10d

namespace rankmesh::detail {

/// A backend's connection among one set of ranks. This class covers the life of the connection. A
/// backend implements HostCommunicator to move CPU tensors over it, or DeviceCommunicator to move
/// tensors that are on a device.
///
/// A method that fails throws TimeoutError or PeerError with only the cause in its text. The group
/// adds its own name and that of the call.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Returns the name of the backend, such as "gloo". The communicator must be connected.
  [[nodiscard]] virtual std::string name() const = 0;

  /// Blocks until every member has called it. The first primitive also connects, so calling this
  /// beforehand is optional.
  virtual void connect(const Deadline& /*deadline*/) {}
  [[nodiscard]] virtual bool connected() const { return true; }

  /// Sets the timeout that the backend reports to programs, and uses for calls that they make on it
  /// directly. Our own calls each bring a deadline.
  virtual void set_timeout(Duration /*timeout*/) {}

  /// Makes the primitives that are in progress fail, and all later ones. Any thread may call it,
  /// and it returns in a bounded time whatever the other members do.
  virtual void abort() = 0;
  /// Starts any wait for the other members that close() will need, and returns at once. A rank
  /// calls it on all of its communicators first, so that their waits overlap.
  virtual void begin_closing() {}
  /// Delivers what has been sent, and frees the threads and sockets. No primitive may be in
  /// progress.
  virtual void close() = 0;

  /// Returns the c10d backend that carries the primitives. It is null before connecting, and for a
  /// backend that does not use c10d.
  [[nodiscard]] virtual c10d::Backend* c10d_backend() const { return nullptr; }
};

/// Describes a communicator, which serves either a whole group or a link between two of its
/// members.
struct CommunicatorSpec {
  GroupInfo members;
  bool is_link = false;
  Duration timeout;
  NcclOptions nccl;
  int generation = 0;
  int predecessors = 0;  ///< How many earlier ones suspending has destroyed in this generation.

  /// Returns a key that all members compute alike, and that no other communicator of the same job
  /// and backend has.
  [[nodiscard]] std::string key() const;
};

/// Returns a name that identifies the group within its job. It depends only on the group's name and
/// members, so ranks need not make the same groups, or make them in the same order.
std::string unique_name(const GroupInfo& group);

/// Makes a communicator. That costs next to nothing, because it connects only on first use.
template <typename Interface>
using CommunicatorFactory = std::function<std::shared_ptr<Interface>(const CommunicatorSpec&)>;

}  // namespace rankmesh::detail
