#pragma once

#include <atomic>
#include <exception>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "rankmesh/comm/runtime/job.h"
#include "rankmesh/comm/runtime/observers.h"
#include "rankmesh/comm/runtime/pending_launches.h"
#include "rankmesh/control/work_queue.h"

namespace rankmesh::detail {

/// One group's communicators and queues in one generation, each made on first use, and whether they
/// can still be used. They fail together: a call cut off half-way leaves the members out of step.
/// Thread-safe.
class Channels : public std::enable_shared_from_this<Channels> {
 public:
  /// Calls on the device that a communicator matches in order.
  struct Sequence {
    std::optional<Route> route;  ///< unset for the collectives; the device knows no tags
    bool is_on_link = false;

    auto operator<=>(const Sequence&) const = default;
  };
  using CallLogs = std::map<Sequence, std::shared_ptr<CallLog>>;

  /// In the job's present generation, and under its DeviceWatch.
  static std::shared_ptr<Channels> make(std::shared_ptr<const GroupInfo> group,
                                        std::shared_ptr<Job> job, Duration timeout,
                                        NcclOptions nccl, std::shared_ptr<Observers> observers);
  Channels(std::shared_ptr<const GroupInfo> group, std::shared_ptr<Job> job, Duration timeout,
           NcclOptions nccl, std::shared_ptr<Observers> observers);

  [[nodiscard]] const GroupInfo& group() const { return *group_; }
  [[nodiscard]] const std::shared_ptr<const GroupInfo>& shared_group() const { return group_; }
  [[nodiscard]] Job& job() const { return *job_; }
  [[nodiscard]] const Generation& generation() const { return *generation_; }
  [[nodiscard]] PendingLaunches& work() { return work_; }
  /// The whole group's communicator, or null if that is not connected.
  [[nodiscard]] std::shared_ptr<Communicator> connected(bool on_device);

  /// These return the communicator of the whole group or, given a peer, that of the link to it.
  std::shared_ptr<HostCommunicator> host_communicator(std::optional<int> peer = std::nullopt);
  std::shared_ptr<DeviceCommunicator> device_communicator(std::optional<int> peer = std::nullopt);
  /// Where CPU work is kept in order: one queue for the collectives, and one for each route.
  WorkQueue& collectives() { return collectives_; }
  TransferQueues& transfers();
  /// Has a call on the device compared with the other members' calls in that sequence.
  void log_call(const Sequence& sequence, const std::shared_ptr<Record>& call,
                Primitive::Kind kind);
  [[nodiscard]] CallLogs call_logs();

  [[nodiscard]] Duration timeout() const { return timeout_; }
  void set_timeout(Duration timeout);

  [[nodiscard]] bool failed() const { return failed_; }
  /// The first failure, if there has been one.
  [[nodiscard]] std::exception_ptr cause();
  /// Throws if the group has failed or is closed, or its device is needed and suspended. While the
  /// result lives, closing and suspending wait.
  [[nodiscard]] auto admit(Operation operation, bool on_device = false) {
    ++starting_;
    if (on_device) ++starting_on_device_;
    auto admission = c10::make_scope_exit([this, on_device] {
      if (on_device) --starting_on_device_;
      --starting_;
    });
    // Services outlast a failure, so a newcomer can set them up whatever has become of its peers.
    if (closed_ || (failed_ && operation != Operation::kServe) || (on_device && suspended_))
      refuse(operation);
    return admission;
  }
  [[nodiscard]] bool is_starting_a_call() const { return starting_ > 0; }
  /// Fails the call and the group, unless it has failed already, and returns what the caller is to
  /// be thrown. A timeout or a lost peer is investigated first, while the peers still see this rank
  /// waiting. Then CPU work is released. A call on the device fails the whole job.
  std::exception_ptr fail(Record& call, const std::exception& cause);
  /// The same where no caller waits. The next one is thrown this error, whose text is returned.
  std::string fail_unobserved(Record& call, const std::exception& cause);
  /// What to throw from `operation` on a group that has failed.
  std::exception_ptr failure(Operation operation);
  /// Throws `error` to the user. Only now are a failed group's kernels released: earlier, whatever
  /// is queued behind them would compute on garbage with nobody told.
  [[noreturn]] void raise(const std::exception_ptr& error);

  // The steps of a GPU failure, which DeviceWatch describes.

  /// Fails the group, and does not block. Its next call throws an error of the class of `error`.
  void share_failure(const GpuFailure& failure, const std::exception_ptr& error);
  void release_host_calls();
  void release_kernels();

  /// If the group has unfinished work on the device, that fails the whole job.
  void abort();
  /// Some rank has begun to regroup. Releases what is blocked, kernels too. Unless the group had
  /// failed, every call throws a PeerError of this `reason`.
  void interrupt(const Verdict& reason);

  /// Refuses calls on the device, and waits until those that were admitted have been launched.
  void set_suspended(bool on);
  [[nodiscard]] bool is_suspended() const { return suspended_; }
  /// Those that are connected, by the peer of their link.
  std::map<std::optional<int>, std::shared_ptr<DeviceCommunicator>> device_communicators();
  /// Ends one of these. Its members all do, and another then takes its place on first use.
  void drop_device_communicator(std::optional<int> peer);

  // The steps of closing, in their order. With `cut_short`, calls that have started are aborted;
  // what has already been sent is still delivered.

  void refuse_calls(bool cut_short);
  /// Each within its deadline. Transfers that no peer is going to match are dropped. So are
  /// receives that nobody waits for, unless their sender begins by the end of the `grace`.
  void finish_host_calls(bool cut_short, const Deadline& grace);
  [[nodiscard]] bool is_dropping_transfers() const { return is_dropping_transfers_; }
  /// What a transfer that was dropped throws.
  [[nodiscard]] std::exception_ptr dropped(Operation operation) const;
  /// Returns once it is idle, or once some group of the job has failed. After the `grace`, it drops
  /// receives as finish_host_calls() does, if nothing else is left.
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
    /// Where it came from, if not from this group's own call.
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
  /// These return whether it was the group's first failure. The first does not block.
  bool mark_failed(Failure failure, bool observed);
  bool note(const Failure& failure, bool observed);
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
  std::atomic<int> starting_ = 0;  // calls that have been admitted, and are in no queue yet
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

  std::mutex teardown_;  // so that a communicator is not aborted while it closes
};

}  // namespace rankmesh::detail
