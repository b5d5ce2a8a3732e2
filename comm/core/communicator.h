#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

#include <c10/core/Stream.h>
#include <c10/util/intrusive_ptr.h>

#include "rankmesh/comm/core/call.h"
#include "rankmesh/comm/core/primitive.h"
#include "rankmesh/control/deadline.h"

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
  /// The same on a device, for a caller that has already looked up the `current` stream.
  virtual void order(c10::Stream /*current*/, const Deadline& deadline) { wait(deadline); }
  /// Whether work on a device has finished. Any thread may ask this and the next three.
  virtual bool done() { return false; }
  /// Whether the device has finished what was ahead of it.
  virtual bool reached() { return true; }
  /// What has gone wrong on its communicator, if anything has.
  virtual std::optional<std::string> error() { return std::nullopt; }
  /// Once done(): how long the device took, if the launch was timed.
  virtual std::optional<std::chrono::nanoseconds> duration() { return std::nullopt; }
  /// Whether it went into a CUDA graph. It then counts as done, and its replays are not seen.
  [[nodiscard]] virtual bool is_captured() const { return false; }

  /// On a device: a stream, other than the caller's, on which what is enqueued follows the work.
  virtual c10::Stream stream() { throw std::logic_error("work on the CPU has no stream"); }
  /// Makes what has been enqueued on stream() part of the work.
  virtual void extend() {}
};

/// What a communicator returns if it has done all the work in start().
struct FinishedWork final : Work {
  void wait(const Deadline& /*deadline*/) override {}
};

/// Primitives on a device that make progress together.
struct DeviceLaunch {
  std::span<const Primitive> primitives;
  c10::Stream current;  ///< the caller's stream
  Deadline deadline;
  std::int64_t sequence = 0;  ///< of its first call, for the profiler
  bool in_stream = false;     ///< what follows on the current stream is to come after it
  bool timed = false;
};

/// The one interface between a group and a backend, for one set of members. Failures are a
/// TimeoutError or a PeerError with the bare cause, to which the group adds its name.
class Communicator {
 public:
  virtual ~Communicator() = default;

  /// Such as "gloo". Ask once it is connected.
  [[nodiscard]] virtual std::string name() const = 0;

  /// Blocks until every member has called it. start() calls it too.
  virtual void connect(const Deadline& /*deadline*/) {}
  [[nodiscard]] virtual bool connected() const { return true; }

  /// Whether a call fails by itself when a member that it waits for dies.
  [[nodiscard]] virtual bool notices_deaths() const { return true; }

  /// Starts one flattened primitive or, on a device, several that make progress together. One with
  /// a header may block. If the members disagree on it, this or its work throws CallsDiffer.
  virtual std::unique_ptr<Work> start(std::span<const Primitive> primitives,
                                      const Deadline& deadline) = 0;
  /// Starts work on the current device, behind that on the current stream. By default it flattens
  /// the primitives for start().
  virtual std::shared_ptr<Work> launch(const DeviceLaunch& launch);
  /// Whether the user has asked that waiting for work on the device should block the host.
  [[nodiscard]] virtual bool waits_block_host() const { return false; }

  virtual void set_timeout(Duration /*timeout*/) {}
  /// Fails what is in progress and all that follows. Any thread may call it; it is bounded in time.
  virtual void abort() = 0;
  /// Returns at once. It lets a close() that must wait for the other members start that wait early,
  /// so that a rank's communicators all wait at the same time.
  virtual void begin_closing() {}
  /// Delivers what was sent, and frees threads and sockets. Nothing may be in progress.
  virtual void close() = 0;

  /// Of a communicator on a device, once it is connected.
  struct Footprint {
    bool can_offload = false;  ///< suspend() would free some memory
    bool in_graph = false;     ///< a CUDA graph holds its kernels
  };
  virtual Footprint footprint() { return {}; }
  /// Moves its memory to the host, and back. Every member calls them, while nothing is in progress.
  virtual void suspend(const Deadline& /*deadline*/) {}
  virtual void resume(const Deadline& /*deadline*/) {}

  /// The bare c10d backend, once connected, if there is one.
  [[nodiscard]] virtual c10d::Backend* backend() const = 0;
  /// Where frameworks expect the engine's own class: a backend of that class on this communicator,
  /// which passes its calls to `front`. It has the options of the `last` one, which a framework may
  /// have changed. Connects nothing.
  virtual c10d::Backend* in_front_of(c10d::Backend& /*front*/, c10d::Backend* /*last*/) {
    return nullptr;
  }
};

/// What a communicator is for: a whole group, or a link between two of its members.
struct CommunicatorSpec {
  GroupInfo members;
  bool is_link = false;
  Duration timeout;
  NcclOptions nccl;
  int generation = 0;
  int predecessors = 0;  ///< how often a suspension has ended it in this generation

  /// The same on its members, and on no other communicator of the job with that backend.
  [[nodiscard]] std::string key() const;
};

/// From its name and its members, so that ranks need not make the same groups, or in one order.
std::string unique_name(const GroupInfo& group);

/// Makes a communicator without connecting it, so at no cost.
using Transport = std::function<std::shared_ptr<Communicator>(const CommunicatorSpec&)>;

}  // namespace rankmesh::detail
