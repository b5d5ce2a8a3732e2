#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include <torch/csrc/distributed/c10d/Work.hpp>

#include "rankmesh/comm/core/communicator.h"
#include "rankmesh/control/watchdog.h"

namespace rankmesh::detail {

/// The unfinished work of one Gloo communicator, whose waits it bounds and can end. Thread-safe.
class InFlight : public std::enable_shared_from_this<InFlight> {
 public:
  explicit InFlight(std::shared_ptr<Watchdog> watchdog) : watchdog_(std::move(watchdog)) {}

  std::unique_ptr<Work> collective(c10d::Work& work);
  std::unique_ptr<Work> transfer(c10::intrusive_ptr<c10d::Work> work);

  /// Ends every wait, now and later, having called `close_sockets`.
  void abort(const std::function<void()>& close_sockets);

  /// The transfers that were given up. Gloo stalls if one is dropped while its socket is open.
  std::vector<c10::intrusive_ptr<c10d::Work>> take_abandoned();

 private:
  class Collective;
  class Transfer;

  bool wake_late_transfers();

  std::shared_ptr<Watchdog> watchdog_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool aborted_ = false;
  bool watched_ = false;
  int collectives_ = 0;
  std::map<c10d::Work*, Deadline> awaited_;
  std::vector<c10::intrusive_ptr<c10d::Work>> abandoned_;
};

}  // namespace rankmesh::detail
