#pragma once

#include <atomic>
#include <memory>
#include <string>

#include <c10/util/DimVector.h>
#include <c10/util/ScopeExit.h>

#include "rankmesh/comm/core/call.h"
#include "rankmesh/comm/core/digest.h"
#include "rankmesh/comm/types/trace.h"
#include "rankmesh/control/deadline.h"

namespace rankmesh::detail {

/// Describes a tensor without holding its data. For a usual number of dimensions it allocates
/// nothing.
struct TensorType {
  explicit TensorType(const at::Tensor& tensor)
      : dtype(tensor.scalar_type()), on_device(!tensor.is_cpu()), shape(tensor.sizes()) {}

  at::ScalarType dtype;
  bool on_device;
  c10::DimVector shape;
};
using TensorTypes = c10::SmallVector<TensorType, 1>;

/// The arguments on which the members of a call must agree, in a form that can be shown to the
/// user.
struct Signature {
  /// It keeps only the first `most` of the call's tensors.
  explicit Signature(const Call& call, std::size_t most = SIZE_MAX);

  /// Returns texts such as "float32[2, 3]" and "sum".
  [[nodiscard]] std::vector<std::string> arguments() const;
  /// Returns a text such as "all_reduce(float32[2, 3], sum)".
  [[nodiscard]] std::string to_string() const;

  Operation operation;
  TensorTypes uniform;
  std::optional<int> root;
  std::optional<ReduceOp> op;
  std::string detail;
  std::shared_ptr<const GivenShapes> given;
};

/// Returns whether a send and a receive with these signatures match.
bool transfers_match(std::string_view one, std::string_view other);

/// A call that has waited this long for its peers counts as stalled. Its rank then begins to ask
/// the job which ranks have ended.
inline constexpr Duration kStalledAfter = std::chrono::milliseconds(400);

/// The record of a call that has started, with its numbers, its deadline and its state. It is
/// *open* until the call completes or fails. It holds no tensor, so the recorder can keep it long
/// after the call. Any thread may use it.
class Record {
 public:
  using State = TraceEntry::State;

  Record(std::shared_ptr<const GroupInfo> group, const Call& call, Deadline deadline, bool timed);

  [[nodiscard]] Operation operation() const { return signature.operation; }
  /// Returns a text such as "tp all_reduce #12".
  [[nodiscard]] std::string name() const;
  /// Returns the ranks that must take part in the call. This rank may be among them.
  [[nodiscard]] Ranks others() const;
  [[nodiscard]] bool is_open() const { return state_ == State::kStarted; }
  [[nodiscard]] bool has_completed() const { return state_ == State::kCompleted; }
  [[nodiscard]] TraceEntry as_entry() const;

  [[nodiscard]] Deadline::Clock::time_point started() const { return deadline.start(); }
  /// This is valid only once the record is no longer open.
  [[nodiscard]] Deadline::Clock::time_point ended() const { return ended_; }
  /// Returns how long the device took, or zero if the call is not `timed`.
  [[nodiscard]] std::chrono::nanoseconds device_time() const {
    return std::chrono::nanoseconds(device_time_);
  }
  /// Returns how long threads have waited for the call. Only transfers and remote calls count this.
  [[nodiscard]] std::chrono::nanoseconds blocked_time() const {
    return std::chrono::nanoseconds(blocked_time_);
  }

  /// While the result lives, the calling thread counts as blocked in the call.
  [[nodiscard]] auto waiting() {
    ++waiters;
    const auto since = route ? Deadline::Clock::now() : Deadline::Clock::time_point();
    return c10::make_scope_exit([this, since] {
      if (route) blocked_time_ += std::chrono::nanoseconds(Deadline::Clock::now() - since).count();
      --waiters;
    });
  }
  /// Adds time that was measured on the device. It is then reported in place of the host's time.
  void add_device_time(std::chrono::nanoseconds time) { device_time_ += time.count(); }
  /// Ends the call. Only the first close() has an effect.
  void close(bool failed);
  /// A call on a device consists of parts: its start on the host, and each of its launches. The
  /// record closes when the last part ends, or as soon as one fails.
  void add_part() { ++parts_; }
  void end_part(bool failed) {
    if (--parts_ == 0 || failed) close(failed);
  }

  const std::shared_ptr<const GroupInfo> group;
  const Signature signature;
  const std::optional<Route> route;
  const Deadline deadline;
  const bool on_device;
  const bool timed;
  const std::int64_t bytes;  ///< The bytes that GroupStats counts for the call.
  /// These mean what they do in a TraceEntry. The recorder sets them before the record is shared.
  std::int64_t id = 0, sequence = 0;
  /// It too is set before the record is shared. It stays unset where calls are not compared.
  std::optional<Digest> digest;
  std::atomic<int> waiters = 0;
  /// No thread works on the call, and none will until something else has happened.
  std::atomic<bool> is_parked = false;
  /// The rank cannot go on without the call, even if no thread is blocked in it.
  std::atomic<bool> awaited = false;
  /// The host has launched it, but the GPU had not reached it when that was last asked.
  std::atomic<bool> gpu_is_behind = false;
  /// Some thread has found that it failed, and is asking the other ranks why.
  std::atomic<bool> is_failing = false;

 private:
  TensorTypes inputs_;
  TensorTypes outputs_;
  std::atomic<int> parts_ = 1;
  std::atomic<State> state_ = State::kStarted;
  std::atomic<Deadline::Clock::time_point> ended_;
  std::atomic<std::int64_t> device_time_ = 0;
  std::atomic<std::int64_t> blocked_time_ = 0;
};

using DeviceCalls = std::vector<std::shared_ptr<const Record>>;
using Records = c10::SmallVector<std::shared_ptr<Record>, 2>;

}  // namespace rankmesh::detail
