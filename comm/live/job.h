#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "rankmesh/comm/control/store_client.h"
#include "rankmesh/comm/control/watchdog.h"
#include "rankmesh/comm/core/communicator.h"
#include "rankmesh/comm/core/peers.h"
#include "rankmesh/comm/remote/switchboard.h"
#include "rankmesh/comm/trace/recorder.h"

namespace rankmesh::detail {

/// What the groups of one rank share.
struct Job {
  explicit Job(GlobalRank self) : recorder(std::make_shared<Recorder>(self)) {}

  Transport cpu;
  Transport device;                  ///< unset in a job without GPUs
  std::shared_ptr<Peers> peers;      ///< null in a job of one rank
  std::optional<StoreClient> store;  ///< unset where the ranks need none
  std::shared_ptr<Switchboard> switchboard;
  std::shared_ptr<Recorder> recorder;
  /// If set, runs on the caller's thread before each call is admitted.
  std::function<void(const GroupInfo&, const Call&)> before_call;
  std::shared_ptr<Watchdog> watchdog = std::make_shared<Watchdog>();
  std::atomic<bool> failed = false;  ///< whether any group has
};

}  // namespace rankmesh::detail
