#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "rankmesh/comm/core/device_communicator.h"
#include "rankmesh/comm/core/record.h"

namespace rankmesh::detail {

/// One group's launches that have not yet been seen to finish. The host does not wait for them, so
/// the job's DeviceWatch *sweeps* them a few times a second, which means that it asks the device
/// about each. Any thread may use this class.
///
/// A launching thread only appends to a list. Whoever sweeps takes that list over, and so queries
/// the device without holding up any launch.
class PendingLaunches {
 public:
  /// What a sweep has found among the unfinished calls.
  struct Findings {
    std::shared_ptr<Record> oldest;  ///< It is null if every call has finished.
    /// The first call whose communicator or device reports an error.
    std::shared_ptr<Record> broken;
    std::string error;
    std::shared_ptr<Record> overdue;  ///< The call whose deadline passed first.
    Records stalled;
    Records standing_receives;  ///< The receives that nothing waits for.
    bool has_other_calls = false;
  };

  /// `on_finished` runs on the sweeping thread, for each call that has finished well.
  explicit PendingLaunches(std::function<void(const Record&)> on_finished)
      : on_finished_(std::move(on_finished)) {}

  /// While the result lives, the call is watched although it has no work on the device yet. Use it
  /// around a step that can block the host on a peer, such as connecting or launching.
  [[nodiscard]] auto launching(const std::shared_ptr<Record>& record) {
    const std::scoped_lock adding(mutex_);
    launching_.push_back(&record);
    return c10::make_scope_exit([this, &record] {
      const std::scoped_lock removing(mutex_);
      std::erase(launching_, &record);
    });
  }
  /// Adds the work as one more part of each of the `records`. `in_use` owns the tensors that must
  /// stay allocated until the work is done.
  void add(Records&& records, std::shared_ptr<DeviceWork> work, std::shared_ptr<void> in_use);

  /// Closes the records of the calls that have finished.
  Findings sweep();
  [[nodiscard]] bool idle() { return !sweep().oldest; }
  /// Frees the tensors of finished work. That may need Python's lock, so only the program's own
  /// threads may call it. add() does the same as a side effect.
  void free_spent();

  /// Returns whether the last sweep left any work, or more has come since. It does not query the
  /// device.
  [[nodiscard]] bool may_be_busy() const { return unfinished_ > 0; }
  /// Returns whether any launch was captured in a CUDA graph, whose replays cannot be watched.
  [[nodiscard]] bool was_captured() const { return was_captured_; }

  /// From now on, calls that finish count as failed, since their input may be garbage.
  void mark_failed() { failed_ = true; }
  /// Call this once the communicators have been aborted. Until then, work that reports an error
  /// counts as unfinished, because its kernel is still spinning.
  void mark_released() { released_ = true; }
  [[nodiscard]] bool is_released() const { return released_; }

 private:
  struct Entry {
    Records records;
    std::shared_ptr<DeviceWork> work;
    std::shared_ptr<void> in_use;
    /// It is set once the entry has come to the head of the queue.
    std::optional<Deadline> stalled_at;
  };

  /// Returns whether the entry is over. Otherwise it adds to the findings.
  bool inspect(Entry& entry, std::size_t unfinished_ahead, Findings& findings);
  void finish(const Entry& entry);

  std::function<void(const Record&)> on_finished_;
  std::atomic<int> unfinished_ = 0;
  std::atomic<bool> was_captured_ = false;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> released_ = false;

  std::mutex mutex_;
  std::vector<const std::shared_ptr<Record>*> launching_;
  std::vector<Entry> added_;
  std::vector<std::shared_ptr<void>> spent_;

  std::mutex sweeping_;
  std::vector<Entry> taken_;  // A sweep swaps it with added_, so that both keep their capacity.
  std::vector<Entry> entries_;
};

}  // namespace rankmesh::detail
