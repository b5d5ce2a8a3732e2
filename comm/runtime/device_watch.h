#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "rankmesh/comm/runtime/channels.h"

namespace rankmesh::detail {

using Records = std::vector<std::shared_ptr<Record>>;
using Works = std::vector<std::shared_ptr<Work>>;

/// A group's unfinished work on the device. The host does not wait for it, so the job's watchdog
/// keeps its deadlines.
class DeviceWatch : public std::enable_shared_from_this<DeviceWatch> {
 public:
  /// How long after a failure the program has to come and be thrown it.
  static constexpr Duration kTimeToNotice = std::chrono::seconds(10);

  explicit DeviceWatch(std::shared_ptr<Channels> channels) : channels_(std::move(channels)) {}

  [[nodiscard]] const std::shared_ptr<Channels>& channels() const { return channels_; }

  /// Launches work for these calls under watch, since a launch can itself block on a frozen peer.
  /// `in_use`, which owns their tensors, is kept until the work is done.
  std::shared_ptr<Work> launch(Records records, std::shared_ptr<void> in_use,
                               const std::function<std::unique_ptr<Work>()>& start);
  /// For a call that will launch no more.
  void close_when_done(const std::shared_ptr<Record>& record, bool failed);
  /// Closes the records of finished calls, which otherwise happens a moment later.
  void sweep();
  /// Lets go of what finished work used. Freeing a tensor may need Python's lock, so the watchdog
  /// leaves that to the program's threads.
  void free_spent();

  [[nodiscard]] bool idle();
  /// Returns once idle(), or once some group of the job has failed.
  void drain();

  /// Blocks until `done`. Throws TimeoutError at the deadline, PeerError if the device reports a
  /// failure of one of `works`, and AbortedError if the group fails.
  void block_until(const std::function<bool()>& done, const Works& works, const Deadline& deadline);

 private:
  struct Entry {
    Records records;
    std::shared_ptr<void> in_use;
    std::shared_ptr<Work> work;  ///< null while it is being launched
  };
  struct Open {
    int works = 0;
    bool launching = true;
  };

  bool check();
  void fail_if_stuck();
  [[nodiscard]] bool launching();
  void abandon_all(const std::exception& cause);
  void finish(const Entry& entry);
  /// Of the unfinished work, or of that `among` these.
  [[nodiscard]] std::optional<std::string> lost_peer(const Works* among = nullptr);

  std::shared_ptr<Channels> channels_;
  std::mutex mutex_;
  std::list<Entry> entries_;
  std::list<Entry> spent_;
  std::map<const Record*, Open> open_;
  bool watched_ = false;
  std::optional<Deadline> give_up_at_;  // the watchdog's own
};

}  // namespace rankmesh::detail
