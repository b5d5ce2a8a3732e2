#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "rankmesh/control/thread.h"

namespace rankmesh::detail {

/// Keeps the deadlines of things for which no thread waits. Its thread starts with the first thing
/// to watch, and sleeps while there is none.
class Watchdog {
 public:
  /// Called a few times a second, until it returns false or throws, and a last time at stop().
  using Check = std::function<bool()>;

  Watchdog();
  void watch(Check check);
  void stop();

 private:
  struct Checks;

  std::shared_ptr<Checks> checks_;
  std::once_flag started_;
  Thread thread_;
};

}  // namespace rankmesh::detail
