#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include <c10/util/intrusive_ptr.h>

#include "rankmesh/comm/core/deadline.h"
#include "rankmesh/comm/core/primitive.h"
#include "rankmesh/comm/core/task.h"

namespace c10d {
class Backend;
}  // namespace c10d

namespace rankmesh::detail {

/// Primitives that a communicator has started.
class Work {
 public:
  virtual ~Work() = default;
  /// On the CPU, blocks until they are done; call it once. On a device, orders the current stream.
  virtual void wait(const Deadline& deadline) = 0;
  /// Whether work on a device has finished. Any thread may ask.
  virtual bool done() { return false; }
  /// Once done(): what went wrong on the device, if anything did.
  virtual std::optional<std::string> error() { return std::nullopt; }
  /// Once done(): how long the device took, if the communicator was timing.
  virtual std::optional<std::chrono::nanoseconds> duration() { return std::nullopt; }
};

/// A backend for one set of members. Failures are a TimeoutError or a PeerError with the bare
/// cause, to which the group adds its name.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Blocks until every member has called it. start() calls it too.
  virtual void connect(const Deadline& /*deadline*/) {}
  [[nodiscard]] virtual bool connected() const { return true; }

  /// Starts one primitive or, on a device, several transfers that make progress together.
  virtual std::unique_ptr<Work> start(std::span<const Primitive> primitives,
                                      const Deadline& deadline) = 0;

  virtual void set_timeout(Duration /*timeout*/) {}
  virtual void start_timing() {}
  /// Fails what is in progress and all that follows. Any thread may call it; it is bounded in time.
  virtual void abort() = 0;
  /// Delivers what was sent, and frees threads and sockets. Nothing may be in progress.
  virtual void close() = 0;

  /// The c10d backend, once connected.
  [[nodiscard]] virtual c10d::Backend* backend() const = 0;
};

/// What a communicator is for: a whole group, or a link between two of its members.
struct CommunicatorSpec {
  GroupInfo members;
  bool is_link = false;
  Duration timeout;
  NcclOptions nccl;
};

/// The link between `group`'s own rank and another member, with the lower of them as rank 0.
GroupInfo link_within(GroupInfo group, int peer);

/// Makes a communicator without connecting it, so at no cost.
using Transport = std::function<std::shared_ptr<Communicator>(const CommunicatorSpec&)>;

}  // namespace rankmesh::detail
