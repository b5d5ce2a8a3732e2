#pragma once

#include "rankmesh/topology/error.h"

namespace rankmesh {

/// A deadline passed. After an operation times out, its group throws until the collection is
/// rebuilt.
class TimeoutError : public Error {
 public:
  using Error::Error;
};

/// The connection to a peer, or to the store, was lost or could not be made.
class PeerError : public Error {
 public:
  using Error::Error;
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
