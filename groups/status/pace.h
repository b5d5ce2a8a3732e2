#pragma once

#include <chrono>
#include <cstdint>
#include <tuple>
#include <vector>

#include "rankmesh/comm/runtime/recorder.h"

/// What a rank's recent calls show about its pace. All of it is worked out from their records when
/// someone asks, so it adds nothing to a call.
namespace rankmesh::detail {

/// Calls that are older than this say nothing about who is slow now.
inline constexpr Duration kOldestEvidence = std::chrono::minutes(10);

struct Idleness {
  /// The time since a call last began or ended, or else since the generation began.
  std::int64_t idle_ms = 0;
  std::int64_t usual_ms = 0;   ///< How long the longer of the recent pauses between calls were.
  std::int64_t last_call = 0;  ///< The id of the last call.

  auto fields() { return std::tie(idle_ms, usual_ms, last_call); }
};
Idleness idleness_in(const Recorder::History& history);

/// A rank's totals at the end of a send or a receive. Times are in microseconds.
struct PaceSample {
  std::int64_t time =
      0;  ///< It counts from the query, so it is negative and needs no shared clock.
  std::int64_t waited = 0;  ///< The time waited in all groups.
  std::int64_t transfers = 0;

  auto fields() { return std::tie(time, waited, transfers); }
};
/// Returns up to 128 samples that span the history, oldest first.
std::vector<PaceSample> pace_in(const Recorder::History& history);

}  // namespace rankmesh::detail
