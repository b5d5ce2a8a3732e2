#pragma once

#include <memory>
#include <string>

#include "rankmesh/control/errors.h"

namespace rankmesh {

/// Thrown when a remote call reached its peer, but the function threw or the peer refused the call.
/// The group stays usable.
class RemoteError : public Error {
 public:
  RemoteError(const std::string& message, GlobalRank peer, std::string function, std::string reason,
              std::string traceback = "")
      : Error(message),
        peer_(peer),
        texts_(std::make_shared<const Texts>(
            Texts{std::move(function), std::move(reason), std::move(traceback)})) {}

  /// Returns the rank that was called.
  [[nodiscard]] GlobalRank peer() const { return peer_; }
  /// Returns the name of the function that was called.
  [[nodiscard]] const std::string& function() const { return texts_->function; }
  /// Returns the peer's own message, without the context that what() adds.
  [[nodiscard]] const std::string& reason() const { return texts_->reason; }
  /// Returns where the function threw. It is empty if the peer refused the call, or if the
  /// exception recorded no stack, which in C++ only libtorch's do.
  [[nodiscard]] const std::string& traceback() const { return texts_->traceback; }

 private:
  struct Texts {
    std::string function;
    std::string reason;
    std::string traceback;
  };

  GlobalRank peer_;
  std::shared_ptr<const Texts> texts_;
};

/// Thrown when the members of a group disagree about a call, or when a value is not of the expected
/// type. The group stays usable.
class MismatchError : public Error {
 public:
  using Error::Error;
};

/// Thrown when the NaN check finds a NaN in a tensor. The tensor has not been sent.
class NanError : public ArgumentError {
 public:
  using ArgumentError::ArgumentError;
};

/// Thrown when a program asks for a group that this rank does not have. The message says why it has
/// none.
class UnsetGroupError : public Error {
 public:
  using Error::Error;
};

}  // namespace rankmesh
