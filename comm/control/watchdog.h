#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "rankmesh/comm/control/thread.h"

namespace rankmesh::detail {

/// Keeps the deadlines of things for which no thread waits. Its thread starts with the first thing
/// to watch, and sleeps while there is none.
class Watchdog {
 public:
  /// Called a few times a second, until it returns false, and a last time at stop().
  using Patrol = std::function<bool()>;

  Watchdog();
  void watch(Patrol patrol);
  void stop();

 private:
  struct Patrols;

  std::shared_ptr<Patrols> patrols_;
  std::once_flag started_;
  Thread thread_;
};

}  // namespace rankmesh::detail
