#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "rankmesh/comm/core/communicator.h"
#include "rankmesh/comm/core/gpu_memory.h"

namespace rankmesh::detail {

/// Primitives that a DeviceCommunicator has launched. No method blocks the host, and any thread may
/// call done(), reached(), error() and duration().
class DeviceWork {
 public:
  virtual ~DeviceWork() = default;

  /// Makes whatever is enqueued on the `current` stream from now on wait for this work.
  virtual void order(c10::Stream current, const Deadline& deadline) = 0;
  /// Returns whether the device has finished this work.
  virtual bool done() = 0;
  /// Returns whether the device has finished everything that was queued ahead of this work.
  virtual bool reached() { return true; }
  /// Returns the error that the work's communicator has reported, if there is one.
  virtual std::optional<std::string> error() { return std::nullopt; }
  /// Returns how long the device took, if the launch was timed. The work must be done.
  virtual std::optional<std::chrono::nanoseconds> duration() { return std::nullopt; }
  /// Returns whether the work was captured in a CUDA graph. Such work counts as done, and we do not
  /// see its replays.
  [[nodiscard]] virtual bool is_captured() const { return false; }

  /// Returns a stream, other than the caller's, on which anything enqueued runs after this work.
  virtual c10::Stream stream() = 0;
  /// Makes what has been enqueued on stream() so far a part of this work.
  virtual void extend() = 0;
};

/// Primitives that are launched together, so that none has to finish before another can progress.
struct DeviceLaunch {
  std::span<const Primitive> primitives;
  c10::Stream current;  ///< The caller's stream.
  Deadline deadline;
  std::int64_t sequence = 0;  ///< The number of the launch's first call, for the profiler.
  bool in_stream = false;     ///< Whether later work on the caller's stream must wait for it.
  bool timed = false;
};

/// A communicator for tensors on a device. Only launch() is required. The defaults of the other
/// methods suit a backend that cannot be suspended and has no class of its own in torch.
class DeviceCommunicator : public Communicator {
 public:
  /// Enqueues the primitives behind the work on the caller's stream. The communicator's device must
  /// be the current one.
  virtual std::shared_ptr<DeviceWork> launch(const DeviceLaunch& launch) = 0;
  /// Returns why launch() would refuse a caller on this stream, or nothing if it would not.
  virtual std::optional<std::string> why_not_on(c10::Stream /*current*/) { return std::nullopt; }

  /// Returns whether the user has asked that waiting for a call should block the host.
  [[nodiscard]] virtual bool waits_block_host() const { return false; }

  /// What decides whether a connected communicator can be suspended.
  struct Footprint {
    bool can_offload = false;  ///< suspend() would free some memory.
    bool in_graph = false;     ///< A CUDA graph holds kernels of this communicator.
    /// Its memory holds nothing between calls, so it is destroyed even where others are offloaded.
    bool is_disposable = false;
  };
  virtual Footprint footprint() { return {}; }
  /// These move the communicator's memory to the host, and back to the device. Every member must
  /// call them, at a time when no primitive is in progress.
  virtual void suspend(const Deadline& /*deadline*/) {}
  virtual void resume(const Deadline& /*deadline*/) {}

  /// Frameworks expect to find torch's own class, such as ProcessGroupNCCL, behind a group. This
  /// returns an object of that class which owns this communicator and passes every call to `front`,
  /// or null if torch has no such class. It takes over the options of the `last` such object, which
  /// a framework may have changed. It does not connect.
  virtual c10d::Backend* in_front_of(c10d::Backend& /*front*/, c10d::Backend* /*last*/) {
    return nullptr;
  }
};

using DeviceFactory = CommunicatorFactory<DeviceCommunicator>;

/// What a backend tells the runtime about this rank's GPU as a whole.
struct Gpu {
  /// GPU work can fail while the program is blocked behind it, and so makes no call that could
  /// throw the error. This says what then happens in a job that has no spares.
  enum class IfUntold : std::uint8_t { kWait, kReleaseKernels, kEndProcess };

  /// Returns the CUDA error that has made the GPU unusable, if there is one. Any thread may call
  /// it.
  std::function<std::optional<std::string>()> error = [] { return std::nullopt; };
  IfUntold if_untold = IfUntold::kWait;
  /// Returns whether any communicator's why_not_on() may have an objection. It spares every other
  /// call the search for its communicator.
  bool (*may_refuse_streams)() = [] { return false; };
  std::shared_ptr<const GpuMemory> memory;  ///< It is null for a backend that is not ours.
};

}  // namespace rankmesh::detail
