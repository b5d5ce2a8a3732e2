#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <string_view>

#include "rankmesh/comm/live/channels.h"

namespace rankmesh::detail {

/// A group's unfinished work on the device. The host does not wait for it, so the job's watchdog
/// keeps its deadlines.
class DeviceWatch : public std::enable_shared_from_this<DeviceWatch> {
 public:
  explicit DeviceWatch(std::shared_ptr<Channels> channels) : channels_(std::move(channels)) {}

  /// Launches under watch, since a launch can itself block on a frozen peer.
  std::shared_ptr<Work> launch(std::string_view operation, const Deadline& deadline,
                               const std::function<std::unique_ptr<Work>()>& start);

  /// Returns a test for whether all that has been launched so far has finished.
  std::function<bool()> fence();

  /// Blocks until `done`. Throws TimeoutError at the deadline, and AbortedError if the group fails.
  void block_until(const std::function<bool()>& done, const Deadline& deadline) const;

 private:
  struct Entry {
    std::string_view operation;
    Deadline deadline;
    std::shared_ptr<Work> work;  ///< null while it is being launched
  };

  bool patrol();

  std::shared_ptr<Channels> channels_;
  std::mutex mutex_;
  std::list<Entry> entries_;
  bool patrolled_ = false;
};

}  // namespace rankmesh::detail
