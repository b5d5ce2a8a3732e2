#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "rankmesh/comm/live/channels.h"

namespace rankmesh::detail {

using Tickets = std::vector<std::shared_ptr<Ticket>>;

/// A group's unfinished work on the device. The host does not wait for it, so the job's watchdog
/// keeps its deadlines.
class DeviceWatch : public std::enable_shared_from_this<DeviceWatch> {
 public:
  explicit DeviceWatch(std::shared_ptr<Channels> channels) : channels_(std::move(channels)) {}

  /// Launches work for these calls under watch, since a launch can itself block on a frozen peer.
  std::shared_ptr<Work> launch(const Tickets& tickets,
                               const std::function<std::unique_ptr<Work>()>& start);
  /// For a call that will launch no more.
  void close_when_done(const std::shared_ptr<Ticket>& ticket, bool failed);
  /// Closes the tickets of finished calls, which otherwise happens a moment later.
  void sweep();

  /// Returns a test for whether all that has been launched so far has finished.
  std::function<bool()> fence();

  /// Blocks until `done`. Throws TimeoutError at the deadline, PeerError if the device reports a
  /// failure, and AbortedError if the group fails.
  void block_until(const std::function<bool()>& done, const Deadline& deadline);

 private:
  struct Entry {
    Tickets tickets;
    std::shared_ptr<Work> work;  ///< null while it is being launched
  };
  struct Open {
    int works = 0;
    bool launching = true;
  };

  bool patrol();
  void finish(const Entry& entry);
  [[nodiscard]] std::optional<std::string> lost_peer();

  std::shared_ptr<Channels> channels_;
  std::mutex mutex_;
  std::list<Entry> entries_;
  std::map<const Ticket*, Open> open_;
  bool patrolled_ = false;
};

}  // namespace rankmesh::detail
