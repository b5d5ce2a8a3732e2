#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "rankmesh/topology/duration.h"

namespace rankmesh::detail {

/// The moment at which a wait gives up, and the timeout that it came from.
class Deadline {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Deadline(Duration timeout) : at_(Clock::now() + timeout), timeout_(timeout) {}

  /// For a wait that something else will end. Gloo takes the largest duration for none at all.
  static Deadline never() { return Deadline(std::chrono::years(50)); }

  [[nodiscard]] Clock::time_point at() const { return at_; }
  [[nodiscard]] Clock::time_point start() const { return at_ - timeout_; }
  [[nodiscard]] Duration timeout() const { return timeout_; }
  [[nodiscard]] bool expired() const { return Clock::now() >= at_; }
  [[nodiscard]] Clock::duration elapsed() const { return Clock::now() - start(); }
  /// Never zero, which c10d reads as "no timeout".
  [[nodiscard]] Duration remaining() const {
    return std::max(Duration(1), std::chrono::ceil<Duration>(at_ - Clock::now()));
  }

  /// For a wait that polls: sleeps for a small part of what has passed.
  void pause() const {
    using namespace std::chrono_literals;
    std::this_thread::sleep_for(std::clamp<Clock::duration>(elapsed() / 16, 50us, 10ms));
  }

 private:
  Clock::time_point at_;
  Duration timeout_;
};

}  // namespace rankmesh::detail
