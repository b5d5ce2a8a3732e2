#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "rankmesh/comm/core/communicator.h"
#include "rankmesh/comm/core/gpu.h"
#include "rankmesh/comm/core/task.h"
#include "rankmesh/comm/rpc/agent.h"
#include "rankmesh/comm/runtime/call_comparer.h"
#include "rankmesh/comm/runtime/callbacks.h"
#include "rankmesh/comm/runtime/device_watch.h"
#include "rankmesh/comm/runtime/peers.h"
#include "rankmesh/comm/runtime/recorder.h"
#include "rankmesh/comm/runtime/transfer_queues.h"
#include "rankmesh/control/store_client.h"
#include "rankmesh/control/watchdog.h"

namespace rankmesh::detail {

/// For tests. Each that is set runs on the caller's thread.
struct Hooks {
  std::function<void(const GroupInfo&, const Call&)> before_call;
  /// Before "connect", "suspend", "resume", "commit_step", "regroup" and "shrink".
  std::function<void(const char* step)> before_step;
  /// A stand-in has no peers. These give its results in place of any communication.
  std::function<Result(const GroupInfo&, const Task&)> perform;
  std::function<Value(const GroupInfo&, int peer, const std::string& name, const CallArguments&)>
      call;
  /// When a call can no longer be refused for closing, and has not yet started.
  std::function<void()> once_admitted;
};

/// How a rank reaches the others between one regrouping and the next.
struct Generation {
  int number = 0;
  Transport cpu;
  Transport device;              ///< unset in a job without GPUs
  std::shared_ptr<Peers> peers;  ///< null in a job of one rank
  Gpu gpu;
  std::shared_ptr<DeviceWatch> watch;  ///< Job::enter makes it
};

/// What the groups of one rank share.
class Job {
 public:
  Job() { enter({}); }

  [[nodiscard]] std::shared_ptr<const Generation> generation() const {
    const std::scoped_lock lock(mutex_);
    return generation_;
  }
  void enter(Generation next) {
    next.watch = std::make_shared<DeviceWatch>(
        DeviceWatch::Context{recorder, rpc, next.peers, next.gpu, can_recover});
    if (next.device) next.watch->start(*watchdog);
    std::shared_ptr made = std::make_shared<const Generation>(std::move(next));
    const std::scoped_lock lock(mutex_);
    generation_.swap(made);
    if (made) made->watch->stop();
    failed = false;
  }
  /// Whether this is a forked child of the rank. A stand-in holds nothing, and so works there too.
  [[nodiscard]] bool is_inherited() const { return process.is_inherited() && !hooks.perform; }
  void require_own_process(std::string_view what) const {
    if (is_inherited()) process.require_own(what);
  }
  /// Call it before any peer can reach this rank.
  void start_rpc(GlobalRank rank, at::Device device) {
    rpc = std::make_shared<RpcAgent>(rank, device);
    transfers->answer_queries(rpc);
    comparer->answer_queries(rpc);
  }
  /// Also for a call that is then refused, so that a test's count of calls depends on no race.
  void before_call(const GroupInfo& group, const Call& call) const {
    if (hooks.before_call) hooks.before_call(group, call);
  }
  void before_step(const char* step) const {
    require_own_process(step);
    if (hooks.before_step) hooks.before_step(step);
  }

  ProcessStamp process;
  bool can_recover = false;  ///< its spec has runtime.spares
  int largest_cpu_tag = kLargestTag;
  std::optional<StoreClient> store;  ///< unset where the ranks need none
  std::shared_ptr<RpcAgent> rpc;
  std::shared_ptr<Recorder> recorder = std::make_shared<Recorder>();
  std::shared_ptr<Watchdog> watchdog = std::make_shared<Watchdog>();
  std::shared_ptr<TransferDirectory> transfers = std::make_shared<TransferDirectory>();
  std::shared_ptr<CallComparer> comparer = std::make_shared<CallComparer>();
  Callbacks callbacks;
  Hooks hooks;
  std::atomic<bool> failed = false;  ///< whether any group has, in this generation

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const Generation> generation_;
};

}  // namespace rankmesh::detail
