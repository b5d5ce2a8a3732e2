#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/comm/types/options.h"

namespace rankmesh {

/// How many operations a rank's flight recorder keeps, and how many tensors of each.
inline constexpr std::size_t kTraceLength = 2000;
inline constexpr std::size_t kTracedTensors = 16;

namespace detail {
/// Of the format of a dump.
inline constexpr int kTraceVersion = 1;
}  // namespace detail

/// One operation in the flight recorder.
struct TraceEntry {
  enum class State : std::uint8_t { kStarted, kCompleted, kFailed };
  struct Tensor {
    at::ScalarType dtype;
    Shape shape;
  };

  std::int64_t id = 0;  ///< counts the rank's operations, on all its groups
  GlobalRank rank{0};
  std::string group;
  std::string operation;
  /// From 1, among the group's collectives, or among its sends to, or receives from, one peer. It
  /// is the same on every rank that takes part.
  std::int64_t sequence = 0;
  std::string signature;           ///< such as "all_reduce(float32[2, 3], sum)"
  std::optional<GlobalRank> peer;  ///< of a send, a receive or a remote call
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;  ///< the caller's own tensors that it writes
  State state = State::kStarted;
  std::optional<std::chrono::nanoseconds> duration;  ///< once it has ended, if timing was on
  Ranks members;                                     ///< of its group
  int tag = 0;                                       ///< of a transfer through torch()
  /// By this host's clock. Work on a GPU is seen to end up to 100 ms late.
  std::chrono::system_clock::time_point start;
  std::optional<std::chrono::system_clock::time_point> end;
};

/// What one rank has done in one group, since that was made.
struct GroupStats {
  std::int64_t calls = 0;
  std::int64_t bytes = 0;  ///< of the tensors that it sent, or in a call that sends none, filled
  /// In collectives, and blocked in transfers. On a GPU it is the device's time, and grows only
  /// while timing is on, or someone asks for the job's status.
  std::chrono::nanoseconds waiting{0};
};

/// {"version": 1, "entries": [...], "groups": {...}}, with the entries' fields by name.
std::string to_json(const std::vector<TraceEntry>& trace);

}  // namespace rankmesh
