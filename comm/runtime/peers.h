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
  std::string call;     ///< such as "tp all_reduce #12"; empty if no call was in flight
  std::string message;  ///< the error's text on the rank that found it
  Verdict verdict;
  bool timed_out = false;

  auto fields() { return std::tie(call, message, verdict, timed_out); }
};

/// What every rank learns when some rank asks about the job's GPUs.
struct JobNews {
  std::optional<GpuFailure> failure;  ///< that of the lowest rank which has one
  Ranks gone;                         ///< those that have closed or died

  auto fields() { return std::tie(failure, gone); }
};

/// The rest of the job in one generation, reached over a path that depends on no group.
/// Thread-safe.
class Peers {
 public:
  virtual ~Peers() = default;

  /// Why the recorder's call with this id is stuck. Returns within seconds, and never throws.
  virtual Verdict investigate(std::int64_t call) = 0;

  /// Returns at once. The DeviceWatch of every rank then hears the news. Ranks that call it all the
  /// time cause no more than two rounds of questions a second.
  virtual void request_news() {}
  /// Returns once the ranks have heard of the failure in this rank's DeviceWatch, or after seconds.
  virtual void announce_gpu_failure() {}
  /// The status with which a rank closed. Nothing, if it died or the store cannot tell.
  virtual std::optional<RankStatus> last_status(GlobalRank /*rank*/) { return std::nullopt; }

  /// Says that this rank will make no more calls.
  virtual void begin_closing() = 0;
  /// Returns once every rank has said so or has died, or at the deadline.
  virtual void wait_until_all_close(const Deadline& deadline) = 0;
};

}  // namespace rankmesh::detail
