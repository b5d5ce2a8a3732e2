#pragma once

#include <cstdint>
#include <mutex>
#include <set>

#include "rankmesh/comm/core/torch_private.h"

namespace rankmesh::detail {

/// While one lives, c10d logs nothing below its level. What it logs of a store that it cannot reach
/// has a stack trace, and is thrown as well.
class LogFloor {
 public:
  enum class Level : std::uint8_t { kError = 2, kFatal = 3 };

  explicit LogFloor(Level level) {
    const std::scoped_lock lock(mutex);
    if (levels.size() <= 1) levels = {torch_private::log_level()};
    own_ = levels.insert(static_cast<int>(level));
    torch_private::log_level() = *levels.rbegin();
  }
  LogFloor(const LogFloor&) = delete;
  LogFloor& operator=(const LogFloor&) = delete;
  ~LogFloor() {
    const std::scoped_lock lock(mutex);
    levels.erase(own_);
    torch_private::log_level() = *levels.rbegin();
  }

 private:
  static inline std::mutex mutex;
  static inline std::multiset<int> levels;  // the program's own, and those that live

  std::multiset<int>::iterator own_;
};

}  // namespace rankmesh::detail
