#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "rankmesh/comm/core/device_communicator.h"
#include "rankmesh/comm/core/host_communicator.h"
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

class GroupImpl;

/// Points at which tests inject faults. Each function that is set runs on the caller's thread.
struct Hooks {
  std::function<void(const GroupInfo&, const Call&)> before_call;
  /// It runs before "connect", "suspend", "resume", "commit_step", "regroup" and "shrink".
  std::function<void(const char* step)> before_step;
  /// It runs when closing can no longer refuse a call, but before that call has started.
  std::function<void()> once_admitted;
};

/// How a rank reaches the others between one regrouping and the next.
struct Generation {
  int number = 0;
  HostFactory cpu;
  DeviceFactory device;          ///< It is unset in a job without GPUs.
  std::shared_ptr<Peers> peers;  ///< It is null in a job of one rank.
  Gpu gpu;

  // Job::enter makes these two.
  std::shared_ptr<EndedRanks> ended;
  std::shared_ptr<DeviceWatch> watch;
};

/// The state that all groups of one rank share. It lasts through all generations.
class Job : public std::enable_shared_from_this<Job> {
 public:
  Job() { enter({}); }
  virtual ~Job() = default;

  /// Makes one of the job's groups. Its arguments are those of GroupImpl's constructor. The job of
  /// a fake rank or a mock overrides it, to make groups that answer their own calls.
  virtual std::shared_ptr<GroupImpl> make_group(const GroupInfo& info, const GroupOptions& options,
                                                std::shared_ptr<GroupImpl> shadow);

  [[nodiscard]] std::shared_ptr<const Generation> generation() const {
    const std::scoped_lock lock(mutex_);
    return generation_;
  }
  void enter(Generation next) {
    next.ended = std::make_shared<EndedRanks>(next.peers);
    next.watch = std::make_shared<DeviceWatch>(
        DeviceWatch::Context{rpc, next.peers, next.ended, next.gpu, can_recover});
    if (next.device) next.watch->start(*watchdog);
    std::shared_ptr made = std::make_shared<const Generation>(std::move(next));
    const std::scoped_lock lock(mutex_);
    generation_.swap(made);
    if (made) made->watch->stop();
    failed = false;
  }
  /// Returns whether this process is a forked child of the rank, where the job cannot be used.
  [[nodiscard]] bool is_inherited() const { return holds_resources && process.is_inherited(); }
  void require_own_process(std::string_view what) const {
    if (is_inherited()) process.require_own(what);
  }
  /// Starts remote calls and the library's own queries. Call it before any peer can reach this
  /// rank.
  void start_rpc(GlobalRank rank, at::Device device) {
    rpc = std::make_shared<RpcAgent>(rank, device);
    transfers->answer_queries(rpc);
    comparer->answer_queries(rpc);
  }
  /// This runs even for a call that is then refused, so a test's count of calls depends on no race.
  void before_call(const GroupInfo& group, const Call& call) const {
    if (hooks.before_call) hooks.before_call(group, call);
  }
  void before_step(const char* step) const {
    require_own_process(step);
    if (hooks.before_step) hooks.before_step(step);
  }

  ProcessStamp process;
  /// A job that holds no threads or sockets needs no closing, and also works in a forked child.
  bool holds_resources = true;
  bool can_recover = false;  ///< It is set if the spec has runtime.spares.
  int largest_cpu_tag = kLargestTag;
  std::optional<StoreClient> store;  ///< It is unset where the ranks need no store.
  std::shared_ptr<RpcAgent> rpc;
  std::shared_ptr<Recorder> recorder = std::make_shared<Recorder>();
  std::shared_ptr<Watchdog> watchdog = std::make_shared<Watchdog>();
  std::shared_ptr<TransferDirectory> transfers = std::make_shared<TransferDirectory>();
  std::shared_ptr<CallComparer> comparer = std::make_shared<CallComparer>();
  Callbacks callbacks;
  Hooks hooks;
  std::atomic<bool> failed = false;  ///< It is set once any group has failed in this generation.

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<const Generation> generation_;
};

}  // namespace rankmesh::detail
