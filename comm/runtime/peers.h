#pragma once

#include <cstdint>

#include "rankmesh/control/deadline.h"
#include "rankmesh/control/errors.h"

namespace rankmesh::detail {

/// The rest of the job in one generation, reached over a path that depends on no group.
/// Thread-safe.
class Peers {
 public:
  virtual ~Peers() = default;

  /// Why the recorder's call with this id is stuck. Returns within seconds, and never throws.
  virtual Verdict investigate(std::int64_t call) = 0;

  /// Says that this rank will make no more calls.
  virtual void begin_closing() = 0;
  /// Returns once every rank has said so or has died, or at the deadline.
  virtual void wait_until_all_close(const Deadline& deadline) = 0;
};

}  // namespace rankmesh::detail
