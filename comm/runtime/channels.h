#pragma once

#include <atomic>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include "rankmesh/comm/runtime/job.h"
#include "rankmesh/comm/runtime/observers.h"
#include "rankmesh/comm/runtime/pending_launches.h"
#include "rankmesh/control/work_queue.h"

namespace rankmesh::detail {

/// One group's communicators and queues in one generation. Each of them is made on first use. They
/// all fail together, because a call that is cut off half-way leaves the members out of step. Any
/// thread may use this class.
class Channels : public std::enable_shared_from_this<Channels> {
 public:
  /// Identifies a run of calls on the device that one communicator matches in order.
  struct Sequence {
    /// It is unset for the collectives. On a device, its tag is always 0.
    std::optional<Route> route;
    bool is_on_link = false;

    auto operator<=>(const Sequence&) const = default;
  };
  using CallLogs = std::map<Sequence, std::shared_ptr<CallLog>>;

  /// Makes the channels in the job's present generation. The caller must add them to that
  /// generation's DeviceWatch.
  Channels(std::shared_ptr<const GroupInfo> group, std::shared_ptr<Job> job, Duration timeout,
           NcclOptions nccl, std::shared_ptr<Observers> observers);

  [[nodiscard]] const GroupInfo& group() const { return *group_; }
  [[nodiscard]] const std::shared_ptr<const GroupInfo>& shared_group() const { return group_; }
  [[nodiscard]] Job& job() const { return *job_; }
  [[nodiscard]] const Generation& generation() const { return *generation_; }
  [[nodiscard]] PendingLaunches& work() { return work_; }
  /// Returns the whole group's communicator, or null if that has not connected.
  [[nodiscard]] std::shared_ptr<Communicator> connected(bool on_device);

  /// These return the communicator of the whole group or, given a peer, that of the link to it.
  std::shared_ptr<HostCommunicator> host_communicator(std::optional<int> peer = std::nullopt);
  std::shared_ptr<DeviceCommunicator> device_communicator(std::optional<int> peer = std::nullopt);
  /// These keep calls on the CPU in order. There is one queue for the collectives, and one for each
  /// route.
  WorkQueue& collectives() { return collectives_; }
  TransferQueues& transfers();
  /// Logs a call on the device, so that it will be compared with the other members' calls.
  void log_call(const Sequence& sequence, const std::shared_ptr<Record>& call,
                Primitive::Kind kind);
  [[nodiscard]] CallLogs call_logs();

  [[nodiscard]] Duration timeout() const { return timeout_; }
  void set_timeout(Duration timeout);

  [[nodiscard]] bool failed() const { return failed_; }
  /// Returns the group's first failure, or null.
  [[nodiscard]] std::exception_ptr cause();
  /// Every call begins here. It throws if the group has failed or is closed, or if the call needs
  /// the device and the group is suspended. Closing and suspending wait until the result is
  /// destroyed.
  [[nodiscard]] auto admit(Operation operation, bool on_device = false) {
    ++starting_;
    if (on_device) ++starting_on_device_;
    auto admission = c10::make_scope_exit([this, on_device] {
      if (on_device) --starting_on_device_;
      --starting_;
    });
    // Served functions outlast a failure, so a spare that has just joined can register them
    // whatever has become of its peers.
    if (closed_ || (failed_ && operation != Operation::kServe) || (on_device && suspended_))
      refuse(operation);
    return admission;
  }
  [[nodiscard]] bool is_starting_a_call() const { return starting_ > 0; }
  /// Fails the call, and the group if that has not failed yet. Returns the error to throw to the
  /// caller. For a timeout or a lost peer it first gets a verdict, while the peers can still see
  /// this rank waiting. It then releases the group's other calls on the CPU. The failure of a call
  /// on the device fails the whole job.
  std::exception_ptr fail(Record& call, const std::exception& cause);
  /// Does the same for a call that no thread waits for, and returns the text of the error. The
  /// group's next call throws that error.
  std::string fail_unobserved(Record& call, const std::exception& cause);
  /// Returns the error that `operation` must throw on a group that has failed.
  std::exception_ptr failure(Operation operation);
  /// Throws `error` to the user. A failed group's kernels are released only now. If they were
  /// released earlier, the work that is queued behind them would compute on garbage, and nobody
  /// would know.
  [[noreturn]] void raise(const std::exception_ptr& error);

  // DeviceWatch calls the next three, as the steps of a GPU failure that it describes.

  /// Fails the group without blocking. Its next call throws an error of the same class as `error`.
  void share_failure(const GpuFailure& failure, const std::exception_ptr& error);
  void release_host_calls();
  void release_kernels();

  /// Fails the group. If it has unfinished work on the device, this fails the whole job.
  void abort();
  /// Call this when some rank has begun to regroup. It releases blocked calls and kernels. Unless
  /// the group had already failed, every call then throws a PeerError with this `reason` as its
  /// verdict.
  void interrupt(const Verdict& reason);

  /// When it is switched on, calls on the device are refused. It waits until those that were
  /// admitted earlier have been launched.
  void set_suspended(bool on);
  [[nodiscard]] bool is_suspended() const { return suspended_; }
  /// Returns the connected device communicators. Each link's is under its peer, and the whole
  /// group's is under no peer.
  std::map<std::optional<int>, std::shared_ptr<DeviceCommunicator>> device_communicators();
  /// Closes one of them, which all of its members must do. A new one takes its place on first use.
  void drop_device_communicator(std::optional<int> peer);

  // The methods below are the steps of closing, in their order. With `cut_short`, calls that have
  // started are aborted, although data that has already been sent is still delivered.

  void refuse_calls(bool cut_short);
  /// Waits for the calls on the CPU, each until its own deadline. It drops transfers that no peer
  /// is going to match. It also drops receives that nobody waits for, unless their sender begins
  /// before the `grace` ends.
  void finish_host_calls(bool cut_short, const Deadline& grace);
  [[nodiscard]] bool is_dropping_transfers() const { return is_dropping_transfers_; }
  /// Returns the error that a dropped transfer throws.
  [[nodiscard]] std::exception_ptr dropped(Operation operation) const;
  /// Returns once the group has no work on the device, or once any group of the job has failed. If
  /// only unmatched receives are left after the `grace`, it drops them as finish_host_calls() does.
  void finish_device_work(const Deadline& grace = Deadline::never());
  /// Call it on all groups before close(), so that their communicators end at the same time.
  void begin_closing(bool cut_short);
  void close(bool cut_short);

 private:
  using Key = std::pair<bool, std::optional<int>>;

  struct Failure {
    std::exception_ptr error;
    std::string message;
    Verdict verdict;
    /// Says whether one of this group's own calls failed, or the failure came from elsewhere.
    enum class Source : std::uint8_t { kOwn, kGpuFailure, kRegroup } source = Source::kOwn;
  };

  template <typename Interface>
  std::shared_ptr<Interface> find_or_make(const CommunicatorFactory<Interface>& make,
                                          std::optional<int> peer);
  [[noreturn]] void refuse(Operation operation);
  [[nodiscard]] std::string key() const;
  std::shared_ptr<TransferQueues> transfers_if_used();
  void finish_transfers(TransferQueues& transfers, const Deadline& grace);
  std::shared_ptr<CallLog> make_call_log(const Sequence& sequence);
  [[nodiscard]] bool has_no_sender_yet(const Record& receive);
  void fail_on_disagreement(const Verdict& verdict);
  Failure explain(Record& call, const std::exception& given);
  /// These return whether this was the group's first failure. mark_failed() does not block.
  bool mark_failed(Failure failure, bool observed);
  bool note_call_failed(const Record& call, const Failure& failure, bool observed);
  void release_kernels_of_failed_group();
  void abort_communicators(bool on_device);
  std::map<Key, std::shared_ptr<Communicator>> communicators();

  std::shared_ptr<const GroupInfo> group_;
  std::shared_ptr<Job> job_;
  std::shared_ptr<const Generation> generation_;
  NcclOptions nccl_;
  std::atomic<Duration> timeout_;
  std::atomic<bool> failed_ = false;
  std::atomic<bool> closed_ = false;
  // This counts the calls that have been admitted but are in no queue yet.
  std::atomic<int> starting_ = 0;
  std::atomic<int> starting_on_device_ = 0;
  std::atomic<bool> suspended_ = false;
  std::shared_ptr<Observers> observers_;
  PendingLaunches work_;
  WorkQueue collectives_{"rankmesh-queue"};
  std::atomic<bool> is_dropping_transfers_ = false;
  std::atomic<CallLog*> log_of_collectives_ = nullptr;

  std::mutex mutex_;
  Failure first_failure_;
  bool unobserved_ = false;
  std::map<Key, std::shared_ptr<Communicator>> communicators_;
  std::map<Key, int> times_dropped_;
  std::shared_ptr<TransferQueues> transfers_;
  CallLogs call_logs_;
  bool released_ = false;

  std::mutex teardown_;  // It keeps a communicator from being aborted while it closes.
};

}  // namespace rankmesh::detail
