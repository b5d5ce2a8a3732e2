#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "rankmesh/comm/core/communicator.h"
#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/rpc/agent.h"
#include "rankmesh/comm/runtime/callbacks.h"
#include "rankmesh/comm/runtime/peers.h"
#include "rankmesh/comm/runtime/recorder.h"
#include "rankmesh/control/store_client.h"
#include "rankmesh/control/watchdog.h"

namespace rankmesh::detail {

/// For tests. Each that is set runs on the caller's thread.
struct Hooks {
  std::function<void(const GroupInfo&, const Call&)> before_call;
  /// A stand-in has no peers. These give its results in place of any communication.
  std::function<Result(const GroupInfo&, const Task&)> perform;
  std::function<Value(const GroupInfo&, int peer, const std::string& name, const CallArguments&)>
      call;
};

/// What the groups of one rank share.
struct Job {
  Transport cpu;
  Transport device;  ///< unset in a job without GPUs
  int largest_cpu_tag = kLargestTag;
  std::shared_ptr<Peers> peers;      ///< null in a job of one rank
  std::optional<StoreClient> store;  ///< unset where the ranks need none
  std::shared_ptr<RpcAgent> rpc;
  std::shared_ptr<Recorder> recorder = std::make_shared<Recorder>();
  std::shared_ptr<Watchdog> watchdog = std::make_shared<Watchdog>();
  Callbacks callbacks;
  Hooks hooks;
  std::atomic<int> generation = 0;
  std::atomic<bool> failed = false;  ///< whether any group has, in this generation
};

}  // namespace rankmesh::detail
