#pragma once

#include <memory>
#include <string>

#include "rankmesh/control/errors.h"

namespace rankmesh {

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

/// A group was read that this rank does not have. The message says why.
class UnsetGroupError : public Error {
 public:
  using Error::Error;
};

}  // namespace rankmesh
