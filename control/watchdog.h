#pragma once

#include <functional>
#include <memory>
#include <mutex>

#include "rankmesh/control/thread.h"

namespace rankmesh::detail {

/// Runs periodic checks, which enforce the deadlines of work that no thread is waiting for. Its
/// thread starts with the first check, and sleeps while there is none. Any thread may call watch().
class Watchdog {
 public:
  /// Runs on the watchdog's thread ten times a second, until it returns false or throws. It runs
  /// one last time at stop().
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
