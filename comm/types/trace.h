#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/comm/types/options.h"

namespace rankmesh {

/// How many operations a rank's flight recorder keeps.
inline constexpr std::size_t kTraceLength = 2000;
/// How many tensors the flight recorder describes for one operation.
inline constexpr std::size_t kTracedTensors = 16;

namespace detail {
/// The version of the format that to_json() writes.
inline constexpr int kTraceVersion = 1;
}  // namespace detail

/// What the flight recorder knows about one operation.
struct TraceEntry {
  enum class State : std::uint8_t { kStarted, kCompleted, kFailed };
  /// The dtype and shape of one of the operation's tensors.
  struct Tensor {
    at::ScalarType dtype;
    Shape shape;
  };

  /// The number of the operation among all of this rank's, on any group.
  std::int64_t id = 0;
  /// The rank that recorded the entry.
  GlobalRank rank{0};
  std::string group;
  std::string operation;
  /// The number of the operation, from 1, among the group's collectives, or among its sends to one
  /// peer, or among its receives from one peer. It is the same on every rank that takes part.
  std::int64_t sequence = 0;
  /// The call as text, such as "all_reduce(float32[2, 3], sum)".
  std::string signature;
  /// The other rank of a send, a receive or a remote call.
  std::optional<GlobalRank> peer;
  /// The tensors that the operation sends.
  std::vector<Tensor> inputs;
  /// The caller's own tensors that the operation writes.
  std::vector<Tensor> outputs;
  State state = State::kStarted;
  /// How long the operation took. It is set once the operation has ended, if timing was on.
  std::optional<std::chrono::nanoseconds> duration;
  /// The members of the group.
  Ranks members;
  /// The tag of a transfer that was made through Group::torch().
  int tag = 0;
  /// When the operation started, by this host's clock.
  std::chrono::system_clock::time_point start;
  /// When the operation ended, by this host's clock. The end of work on a GPU is noticed up to 100
  /// ms late.
  std::optional<std::chrono::system_clock::time_point> end;
};

/// What one rank has done in one group since the group was made.
struct GroupStats {
  /// How many calls the rank has made.
  std::int64_t calls = 0;
  /// The total size of the tensors that it has sent. A call that sends nothing counts the tensors
  /// that it fills.
  std::int64_t bytes = 0;
  /// The time that it has spent in collectives, and blocked in transfers. On a GPU this is the
  /// device's time, which is counted only while timing is on or someone is asking for the job's
  /// status.
  std::chrono::nanoseconds waiting{0};
};

/// Returns the trace as JSON of the form `{"version": 1, "entries": [...], "groups": {...}}`. Each
/// entry is an object that holds its fields by name, and "groups" gives each group's members.
std::string to_json(const std::vector<TraceEntry>& trace);

}  // namespace rankmesh
