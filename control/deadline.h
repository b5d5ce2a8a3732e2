#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "rankmesh/topology/duration.h"

namespace rankmesh::detail {

/// The moment at which a wait gives up. It also remembers the timeout that it was made from, for
/// error messages.
class Deadline {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Deadline(Duration timeout) : at_(Clock::now() + timeout), timeout_(timeout) {}

  /// Returns a deadline for a wait that something else will end. It is 50 years away, because Gloo
  /// treats the largest possible duration as no time at all.
  static Deadline never() { return Deadline(std::chrono::years(50)); }

  [[nodiscard]] Clock::time_point at() const { return at_; }
  [[nodiscard]] Clock::time_point start() const { return at_ - timeout_; }
  [[nodiscard]] Duration timeout() const { return timeout_; }
  [[nodiscard]] bool expired() const { return Clock::now() >= at_; }
  [[nodiscard]] Clock::duration elapsed() const { return Clock::now() - start(); }
  /// Returns the time that is left. It is never zero, because c10d reads zero as "no timeout".
  [[nodiscard]] Duration remaining() const {
    return std::max(Duration(1), std::chrono::ceil<Duration>(at_ - Clock::now()));
  }

  /// Sleeps between two tries of a wait that polls. The pause grows with the time already waited,
  /// up to 10 ms.
  void pause() const {
    using namespace std::chrono_literals;
    std::this_thread::sleep_for(std::clamp<Clock::duration>(elapsed() / 16, 50us, 10ms));
  }

 private:
  Clock::time_point at_;
  Duration timeout_;
};

}  // namespace rankmesh::detail
