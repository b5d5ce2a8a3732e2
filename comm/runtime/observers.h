#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>

#include "rankmesh/comm/core/record.h"

namespace rankmesh::detail {

/// The hooks that frameworks have registered on a group through torch(). They last through all
/// generations. If a hook throws, its error is printed. Any thread may use this class.
class Observers {
 public:
  /// The hook runs for each call on the device that has finished successfully.
  void set_completion_hook(std::function<void(const Record&)> hook);
  /// The hook runs when the group fails. Passing an empty one removes the hook with that id.
  void set_failure_hook(std::int64_t id, std::function<void()> hook);

  void tell_of_completion(const Record& call);
  void tell_of_failure();

 private:
  std::mutex mutex_;
  std::atomic<bool> has_completion_hook_ = false;
  // Copying a Python function takes Python's lock, so only pointers are copied under the mutex.
  std::shared_ptr<const std::function<void(const Record&)>> completion_hook_;
  std::map<std::int64_t, std::shared_ptr<const std::function<void()>>> failure_hooks_;
};

}  // namespace rankmesh::detail
