#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "rankmesh/topology/error.h"
#include "rankmesh/topology/ranks.h"

namespace rankmesh {

/// Why an operation timed out or lost a peer, found by following the ranks' waits to their cause.
struct Verdict {
  enum class Cause : std::uint8_t {
    kUnknown,
    kDeadOrFrozen,
    kLate,
    kLeftEarly,  ///< it closed its collection, or aborted the group
    kDifferentOperation,
    kCycle,
    kUnreachable,  ///< the network does not lead to it
    kStoreLost,
  };

  Cause cause = Cause::kUnknown;
  std::vector<GlobalRank> culprits;  ///< at most 64
  std::string text;                  ///< the waits that lead to the cause
  std::string finding;               ///< the cause alone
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

/// A deadline passed. After an operation times out, its group throws until the collection is
/// rebuilt. A remote call that times out harms nothing.
class TimeoutError : public CommunicationError {
 public:
  using CommunicationError::CommunicationError;
};

/// The connection to a peer, or to the store, was lost or could not be made.
class PeerError : public CommunicationError {
 public:
  using CommunicationError::CommunicationError;
};

/// A remote call reached its peer, whose function threw or which refused the call.
class RemoteError : public Error {
 public:
  RemoteError(const std::string& message, GlobalRank peer, std::string function, std::string reason)
      : Error(message),
        peer_(peer),
        texts_(std::make_shared<const Texts>(Texts{std::move(function), std::move(reason)})) {}

  [[nodiscard]] GlobalRank peer() const { return peer_; }
  [[nodiscard]] const std::string& function() const { return texts_->function; }
  /// The peer's own message.
  [[nodiscard]] const std::string& reason() const { return texts_->reason; }

 private:
  struct Texts {
    std::string function;
    std::string reason;
  };

  GlobalRank peer_;
  std::shared_ptr<const Texts> texts_;
};

/// The group was aborted or closed, or an earlier operation on it failed.
class AbortedError : public Error {
 public:
  using Error::Error;
};

/// The members of a group disagree about a call. The group stays usable.
class MismatchError : public Error {
 public:
  using Error::Error;
};

/// The NaN check refused a tensor before it was sent.
class NanError : public ArgumentError {
 public:
  using ArgumentError::ArgumentError;
};

/// The job cannot start: its launcher, its device or its ranks are not what the spec needs.
class SetupError : public Error {
 public:
  using Error::Error;
};

/// A group was read that this rank does not have. The message says why.
class UnsetGroupError : public Error {
 public:
  using Error::Error;
};

}  // namespace rankmesh
