#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "rankmesh/comm/core/device_communicator.h"
#include "rankmesh/comm/runtime/ended_ranks.h"
#include "rankmesh/comm/runtime/pending_launches.h"
#include "rankmesh/control/watchdog.h"
#include "rankmesh/control/work_queue.h"

namespace rankmesh::detail {

class Channels;
class RpcAgent;

/// Watches the GPU work of all of a rank's groups in one generation, and handles its failure. Any
/// thread may use it.
///
/// The kernels of all groups queue on the same streams, so a failure belongs to the whole job. It
/// is handled in three steps:
///
/// 1. Every group of this rank fails, which throws the error to whoever waits for GPU work.
/// 2. The other ranks are told, and do the same. Then calls on the CPU are thrown it too.
/// 3. The stuck kernels are released, by aborting the communicators. What is queued behind them
///    then computes on garbage, and can send that to peers, which is why this comes last. In a job
///    that cannot recover, it also waits until the program has been thrown the error.
class DeviceWatch : public std::enable_shared_from_this<DeviceWatch> {
 public:
  /// After a failure, the program has this long to make a call that can throw the error.
  static constexpr Duration kTimeToNotice = std::chrono::seconds(10);

  struct Context {
    std::shared_ptr<RpcAgent> rpc;
    std::shared_ptr<Peers> peers;  ///< It is null in a job of one rank.
    std::shared_ptr<EndedRanks> ended;
    Gpu gpu;
    bool can_recover = false;
  };

  using Groups = std::vector<std::shared_ptr<Channels>>;

  explicit DeviceWatch(Context context) : context_(std::move(context)) {}

  void start(Watchdog& watchdog);
  void stop() { stopped_ = true; }
  /// Includes the group in the watch. If the job has already failed, the group fails at once.
  void add(const std::shared_ptr<Channels>& group);
  Groups groups();

  /// Fails the job, unless it has already failed, and returns at once. This rank's groups will
  /// throw errors of the same class as `error`. `mark_source` runs before they are failed, so that
  /// the group whose call failed can keep its own error. Returns false if the job had already
  /// failed, or if `mark_source` returns false.
  bool fail(GpuFailure failure, const std::exception_ptr& error,
            const std::function<bool()>& mark_source = {});
  /// Fails the job if this rank has had a CUDA error, and returns whether it has.
  bool fail_if_gpu_is_broken();
  [[nodiscard]] bool has_failed() const { return has_failed_; }
  /// Returns a verdict if CUDA has reported an error from which this process cannot recover.
  [[nodiscard]] std::optional<Verdict> gpu_error(const GroupInfo& group) const;

  /// Call this when the program has been thrown the failure. The kernels are then released.
  void note_told();
  /// Call this when some rank has begun to regroup. That releases the kernels, so this process need
  /// not be ended.
  void note_regrouping() { is_regrouping_ = true; }
  [[nodiscard]] bool is_regrouping() const { return is_regrouping_; }
  /// Returns once the other ranks have been told of the failure, if there is one. Closing calls it.
  void finish_announcing() { steps_.drain(); }
  /// Returns the failure if this rank's GPU work may have produced garbage and the program has not
  /// been told. Otherwise it returns null.
  [[nodiscard]] std::exception_ptr untold_failure();

  // The event loop calls these two to exchange failures with the other ranks. They do not block.

  [[nodiscard]] std::optional<GpuFailure> failure();
  void hear(const GpuFailure& failure);

 private:
  bool adopt(GpuFailure failure, const std::exception_ptr& error, bool is_own,
             const std::function<bool()>& mark_source = {});
  void spread(bool is_own);
  void release_kernels();

  void check();
  void fail_if_stuck(Channels& group, const PendingLaunches::Findings& findings);
  void fail_if_a_graph_needs_a_dead_rank(const GroupInfo& group);
  void act_on_untold_failure();

  const Context context_;
  std::atomic<bool> stopped_ = false;
  std::atomic<bool> has_failed_ = false;
  std::atomic<bool> is_told_ = false;
  std::atomic<bool> is_regrouping_ = false;
  std::atomic<bool> is_releasing_ = false;
  WorkQueue steps_{"rankmesh-fail"};  // It runs the second step, and then the third.

  std::mutex mutex_;
  std::vector<std::weak_ptr<Channels>> groups_;
  std::optional<GpuFailure> failure_;
  std::exception_ptr error_;
  bool may_have_garbage_ = false;  // It is set if GPU work was unfinished when the job failed.

  // Only the watchdog's thread uses this.
  std::optional<Deadline> time_to_notice_;
};

/// Prints `why` and ends the process. It is for a program that would otherwise go on with garbage.
[[noreturn]] void end_process(const std::string& why);

}  // namespace rankmesh::detail
