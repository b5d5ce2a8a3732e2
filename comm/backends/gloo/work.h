#pragma once

#include <condition_variable>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "rankmesh/comm/core/host_communicator.h"
#include "rankmesh/control/watchdog.h"

namespace rankmesh::detail {

/// No message is ever sent with this tag, so a receive that has it can only fail.
inline constexpr int kUnusedTag = std::numeric_limits<int>::max();

/// Tracks the unfinished work of one Gloo communicator. Gloo's own waits can be neither interrupted
/// nor polled, so this class wraps them in waits that end at a deadline, on abort(), or when the
/// peer is lost. Any thread may call it.
class InFlight : public std::enable_shared_from_this<InFlight> {
 public:
  InFlight(std::shared_ptr<Watchdog> watchdog, c10::intrusive_ptr<c10d::Backend> backend)
      : watchdog_(std::move(watchdog)), backend_(std::move(backend)) {}

  /// These wrap work that Gloo has started. Waiting for the result throws TimeoutError, PeerError
  /// or AbortedError if the work does not finish.
  std::unique_ptr<Work> collective(c10d::Work& work);
  std::unique_ptr<Work> transfer(c10::intrusive_ptr<c10d::Work> work, int peer);

  /// Calls `close_sockets`, and then makes all current and future waits throw. A second call does
  /// nothing.
  void abort(const std::function<void()>& close_sockets);

  /// Releases the backend, and returns the transfers that were dropped unfinished. Keep those until
  /// the backend is destroyed, because Gloo stalls if one is freed while its socket is open.
  std::vector<c10::intrusive_ptr<c10d::Work>> close();

 private:
  class Collective;
  class Transfer;

  struct Wait {
    Deadline deadline;
    int peer;
  };

  /// A receive that no message will ever match. When a connection breaks, Gloo fails only the
  /// messages that have not begun to move. A probe is always one of those, so it reveals the break
  /// to a transfer that is half done.
  struct Probe {
    c10::intrusive_ptr<c10d::Work> work;
    std::optional<std::string> failure;
  };

  /// Runs on the watchdog's thread. Returns whether any transfer still has to be watched.
  bool wake_stuck_transfers();
  bool has_lost(int peer);

  std::shared_ptr<Watchdog> watchdog_;
  c10::intrusive_ptr<c10d::Backend> backend_;  // Null after close().
  std::mutex mutex_;
  std::condition_variable changed_;
  bool aborted_ = false;
  bool watched_ = false;
  int collectives_ = 0;
  std::map<c10d::Work*, Wait> awaited_;
  std::map<int, Probe> probes_;  // The key is the peer.
  std::vector<c10::intrusive_ptr<c10d::Work>> abandoned_;
};

}  // namespace rankmesh::detail
