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

/// The unfinished work of one Gloo communicator, whose waits it bounds and can end. Thread-safe.
class InFlight : public std::enable_shared_from_this<InFlight> {
 public:
  InFlight(std::shared_ptr<Watchdog> watchdog, c10::intrusive_ptr<c10d::Backend> backend)
      : watchdog_(std::move(watchdog)), backend_(std::move(backend)) {}

  std::unique_ptr<Work> collective(c10d::Work& work);
  std::unique_ptr<Work> transfer(c10::intrusive_ptr<c10d::Work> work, int peer);

  /// Ends every wait, now and later, having called `close_sockets`.
  void abort(const std::function<void()>& close_sockets);

  /// Returns the transfers that were given up. Gloo stalls if one is dropped while its socket is
  /// open.
  std::vector<c10::intrusive_ptr<c10d::Work>> close();

 private:
  class Collective;
  class Transfer;

  struct Wait {
    Deadline deadline;
    int peer;
  };

  /// When a connection breaks, Gloo fails only the messages that have not begun to move. A probe is
  /// such a message, and so tells of the break for one that is half way.
  struct Probe {
    c10::intrusive_ptr<c10d::Work> work;
    std::optional<std::string> failure;
  };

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
  std::map<int, Probe> probes_;  // by peer
  std::vector<c10::intrusive_ptr<c10d::Work>> abandoned_;
};

}  // namespace rankmesh::detail
