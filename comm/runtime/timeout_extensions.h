#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "rankmesh/comm/core/record.h"

namespace rankmesh::detail {

/// Implements torch's ephemeral timeouts. Each one lengthens the timeout of the group's later
/// calls, until the first of those calls has ended. Any thread may use this class.
class TimeoutExtensions {
 public:
  void add(Duration extension) {
    const std::scoped_lock lock(mutex_);
    extensions_.push_back({extension});
    is_empty_ = false;
  }

  /// Calls `open` with the time to add to the timeout, and returns the record that it makes.
  template <typename Open>
  std::shared_ptr<Record> apply(const Open& open) {
    if (is_empty_) return open(Duration(0));
    const std::scoped_lock lock(mutex_);
    std::erase_if(extensions_,
                  [](const Extension& each) { return each.first && !each.first->is_open(); });
    is_empty_ = extensions_.empty();
    Duration total(0);
    for (const Extension& each : extensions_) total += each.length;
    std::shared_ptr<Record> record = open(total);
    for (Extension& each : extensions_) {
      if (!each.first) each.first = record;
    }
    return record;
  }

 private:
  struct Extension {
    Duration length;
    std::shared_ptr<Record> first;
  };

  std::mutex mutex_;
  std::vector<Extension> extensions_;
  std::atomic<bool> is_empty_ = true;
};

}  // namespace rankmesh::detail
