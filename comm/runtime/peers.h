#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

#include "rankmesh/comm/runtime/verdict/status.h"
#include "rankmesh/control/deadline.h"
#include "rankmesh/control/errors.h"

namespace rankmesh::detail {

/// A failure of GPU work, in the form in which every rank of the job is told of it.
struct GpuFailure {
  std::string call;  ///< A text such as "tp all_reduce #12". It is empty if no call was in flight.
  std::string message;  ///< The text of the error on the rank that found it.
  Verdict verdict;
  bool timed_out = false;

  auto fields() { return std::tie(call, message, verdict, timed_out); }
};

/// What every rank learns whenever some rank calls Peers::request_news().
struct JobNews {
  std::optional<GpuFailure> failure;  ///< The failure of the lowest rank that has one.
  Ranks gone;                         ///< The ranks that have closed or died.

  auto fields() { return std::tie(failure, gone); }
};

/// The other ranks of the job in one generation. They are reached over control connections, which
/// work even when every group is stuck. Any thread may use this class.
class Peers {
 public:
  virtual ~Peers() = default;

  /// Returns the verdict on this rank's call with that id. It takes at most a few seconds, and
  /// never throws.
  virtual Verdict investigate(std::int64_t call) = 0;

  /// Has every rank write the dumps that it is set up to write on a failure. investigate() does
  /// that too, so this is for a call whose cause is already known.
  virtual void request_dumps(std::int64_t /*call*/) {}

  /// Asks the job which ranks have ended and whether any GPU work has failed, and returns at once.
  /// The answer reaches the EndedRanks and the DeviceWatch of every rank. However often the ranks
  /// call it, the job is asked at most twice a second.
  virtual void request_news() {}
  /// Tells the other ranks of the failure in this rank's DeviceWatch. It returns once they have
  /// heard, or after a few seconds.
  virtual void announce_gpu_failure() {}
  /// Returns the status with which a rank closed, or nothing if it died or the store cannot tell.
  virtual std::optional<RankStatus> last_status(GlobalRank /*rank*/) { return std::nullopt; }

  /// Tells the other ranks that this one will make no more calls.
  virtual void begin_closing() = 0;
  /// Returns once every rank has begun closing or has died, or at the deadline.
  virtual void wait_until_all_close(const Deadline& deadline) = 0;
};

}  // namespace rankmesh::detail
