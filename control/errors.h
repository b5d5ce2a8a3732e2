#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "rankmesh/topology/error.h"
#include "rankmesh/topology/ranks.h"

namespace rankmesh {

/// Explains why an operation timed out or lost a peer. It is found by asking each rank what it is
/// waiting for, and following those waits to their cause.
struct Verdict {
  enum class Cause : std::uint8_t {
    kUnknown,
    kDeadOrFrozen,
    kLate,
    kLeftEarly,  ///< The culprit closed its collection, or aborted the group.
    kDifferentOperation,
    kCycle,
    kUnreachable,  ///< The network has no route to the culprit.
    kStoreLost,    ///< The call needed the store, which is gone or stopped.
    kReplaced,     ///< The other ranks have regrouped without this one.
    kGpuStuck,     ///< The culprit has launched the call, but its GPU has not reached it.
    kGpuError,     ///< The culprit had a CUDA error, or ran out of GPU memory.
  };

  Cause cause = Cause::kUnknown;
  std::vector<GlobalRank> culprits;  ///< The ranks at fault. At most 64 are listed.
  std::string text;                  ///< The chain of waits that leads to the cause.
  std::string finding;               ///< The cause alone, without that chain.
};

/// A wait for other ranks failed. The message ends with the verdict's text.
class CommunicationError : public Error {
 public:
  explicit CommunicationError(const std::string& message, Verdict verdict = {})
      : Error(message), verdict_(std::make_shared<const Verdict>(std::move(verdict))) {}

  [[nodiscard]] const Verdict& verdict() const { return *verdict_; }

 private:
  std::shared_ptr<const Verdict> verdict_;
};

/// A deadline passed. After an operation times out, its group throws until the ranks have
/// regrouped. A remote call that times out harms nothing.
class TimeoutError : public CommunicationError {
 public:
  using CommunicationError::CommunicationError;
};

/// The connection to a peer, or to the store, was lost or could not be made.
class PeerError : public CommunicationError {
 public:
  using CommunicationError::CommunicationError;
};

/// This rank's own GPU has failed: CUDA reported an error, or NCCL ran out of memory.
class GpuError : public CommunicationError {
 public:
  using CommunicationError::CommunicationError;
};

/// The job could not regroup or shrink. Every rank that tried gets the same error.
class RecoveryError : public CommunicationError {
 public:
  using CommunicationError::CommunicationError;
};

/// The job goes on without this process, and this process's collection has been closed.
class ExcludedError : public Error {
 public:
  using Error::Error;
};

/// The group was aborted or closed, or an earlier operation on it failed.
class AbortedError : public Error {
 public:
  using Error::Error;
};

/// The job cannot start: its launcher, its device or its ranks are not what the spec needs.
class SetupError : public Error {
 public:
  using Error::Error;
};

namespace detail {

/// The names of Verdict::Cause in JSON and in Python, in the order of the enumerators.
inline constexpr std::array<std::string_view, 11> kCauseNames = {
    "unknown",  "dead_or_frozen", "late",       "left_early", "different_operation",
    "cycle",    "unreachable",    "store_lost", "replaced",   "gpu_stuck",
    "gpu_error"};

/// Returns the verdict for a rank that finds that the job has gone on without it.
inline Verdict replaced_verdict() {
  const std::string text = "this rank was replaced: the others have regrouped without it";
  return {Verdict::Cause::kReplaced, {}, text, text};
}

/// A peer sent bytes that this release of rankmesh would not have sent.
class MalformedMessage : public Error {
 public:
  explicit MalformedMessage(const std::string& why) : Error("malformed message: " + why) {}
};

}  // namespace detail
}  // namespace rankmesh
