#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "rankmesh/comm/runtime/device_call.h"
#include "rankmesh/comm/runtime/timeout_extensions.h"

namespace c10d {
class Store;
}  // namespace c10d

namespace rankmesh::detail {

/// The implementation behind a Group. It lasts through all generations, which keeps the user's
/// handles valid. It checks and records each task, and then starts it on the host or on the device.
/// Methods that Group also has mean the same here.
class GroupImpl : public GroupInfo, public std::enable_shared_from_this<GroupImpl> {
 public:
  /// Makes a group and its shadow, without connecting either. `options.timeout` must be set.
  static std::shared_ptr<GroupImpl> with_shadow(const GroupInfo& info,
                                                const std::shared_ptr<Job>& job,
                                                const GroupOptions& options);
  /// If `shadow` is null, the group is its own shadow.
  GroupImpl(const GroupInfo& info, std::shared_ptr<Job> job, const GroupOptions& options,
            std::shared_ptr<GroupImpl> shadow);
  virtual ~GroupImpl() = default;

  std::shared_ptr<Completion> start(Task&& task);
  std::shared_ptr<Completion> start(Batch&& batch);
  Result run(Task&& task);
  Result run(Batch&& batch);

  /// Starts a remote call. The completion's result is a Value.
  std::shared_ptr<Completion> call(int peer, const std::string& function,
                                   const CallArguments& arguments, const CallOptions& options);

  std::shared_ptr<GroupImpl> shadow() { return shadow_ ? shadow_ : shared_from_this(); }
  /// Connects the group, or its link to `peer`. Returns null where there is nothing to connect.
  std::shared_ptr<Communicator> connect(std::optional<int> peer);
  /// Runs a `step` of the device communicator of the group, or of its link to `peer`. The step
  /// waits for the other members, so it is recorded and watched like a call. Returns the
  /// communicator.
  std::shared_ptr<Communicator> run_on_device(Operation operation, std::optional<int> peer,
                                              void (DeviceCommunicator::*step)(const Deadline&));
  /// Returns whether there are other members to connect to.
  [[nodiscard]] virtual bool has_peers() const { return size() > 1; }
  void set_timeout(Duration timeout);
  void abort();
  void reset_trace() { job_->recorder->reset(*info_); }
  /// Returns the channels of the present generation. Every call begins with it, and it throws in a
  /// forked child.
  std::shared_ptr<Channels> channels();
  /// Runs `step` on this group, on its shadow, and on every group that was split off it.
  void for_each_in_family(const std::function<void(GroupImpl&)>& step);

  /// Finishes the calls that have started, and frees every communicator of these groups, of their
  /// shadows and of the groups that were split off them. From the moment that `cut_short` returns
  /// true, calls are aborted instead of finished.
  static void close(std::span<const std::shared_ptr<GroupImpl>> groups,
                    const std::function<bool()>& cut_short);
  /// Lets the group take calls again after close(), in the job's present generation.
  void reopen();
  /// Closes this group for good, and stops serving its functions.
  void release();
  /// Returns whether this process is a forked child. There calls throw, and closing and aborting do
  /// nothing.
  [[nodiscard]] bool is_inherited() const { return job_->is_inherited(); }
  [[nodiscard]] bool is_released() const { return released_; }

  // The next four methods serve torch().

  /// Returns a part of the job's store that only this group uses, or null if the ranks share no
  /// store.
  c10::intrusive_ptr<c10d::Store> store();
  /// See DeviceCommunicator::in_front_of.
  c10d::Backend* device_backend(c10d::Backend& front, c10d::Backend* last);
  /// Tells torch() that the group's device communicator has been replaced.
  void renew_device_backend();
  /// Returns a new group of these `members`, or null on a rank that is not among them. Every member
  /// of this group must call it. Repeating the last `request` returns the same group again.
  virtual std::shared_ptr<GroupImpl> split(const std::shared_ptr<const void>& request,
                                           const std::vector<int>& members, Duration timeout);

  /// It is set for a group that was made after its collection. torch may destroy such a group.
  bool is_temporary = false;
  std::atomic<RuntimeSpec::Checks> checks;
  std::atomic<bool> timing = false;
  /// Only the benchmark that measures the cost of comparing switches this off.
  std::atomic<bool> compares_calls = true;
  /// These two follow torch's variables for its NCCL groups, and apply only to calls on the device.
  std::atomic<bool> checks_device_for_nan;
  const bool times_device;
  /// Counts the collectives that have started on the device. torch reports it as the sequence
  /// number.
  std::atomic<std::uint64_t> device_collectives = 0;
  TimeoutExtensions timeout_extensions;
  const std::shared_ptr<Observers> observers = std::make_shared<Observers>();

  /// Group::torch() keeps its c10d::ProcessGroup here. The type is erased because c10d's header is
  /// slow to compile.
  std::mutex torch_mutex;
  std::shared_ptr<void> torch_group;
  std::function<void()> on_new_device_backend;

 private:
  // These three carry out a call once it has been admitted and checked. The group of a fake rank or
  // a mock overrides them, and so never communicates.
  virtual std::shared_ptr<Completion> execute(const std::shared_ptr<Channels>& current, Task&& task,
                                              Blocking blocking);
  virtual std::shared_ptr<Completion> execute(const std::shared_ptr<Channels>& current,
                                              Batch&& batch, Blocking blocking);
  virtual std::shared_ptr<Completion> execute_remote(const Channels& current, const Call& call,
                                                     const CallArguments& arguments);

  using UpkeepStep =
      c10::function_ref<std::shared_ptr<Communicator>(const std::shared_ptr<Record>&)>;
  std::shared_ptr<Communicator> run_upkeep(const std::shared_ptr<Channels>& current,
                                           Operation operation, std::optional<int> peer,
                                           UpkeepStep step);
  /// Makes channels that fail too if the job's GPU work does.
  [[nodiscard]] std::shared_ptr<Channels> make_channels(Duration timeout) const;
  void check(const Call& call);
  std::shared_ptr<Record> open(const Channels& channels, const Call& call);
  std::shared_ptr<Completion> start(Task&& task, Blocking blocking);
  std::shared_ptr<Completion> start(Batch&& batch, Blocking blocking);
  std::shared_ptr<Completion> start_device(const std::shared_ptr<Channels>& channels,
                                           std::span<Task> tasks, Blocking blocking);
  std::vector<std::shared_ptr<GroupImpl>> splits();

  std::shared_ptr<const GroupInfo> info_;
  std::shared_ptr<Job> job_;
  NcclOptions nccl_;
  std::shared_ptr<GroupImpl> shadow_;
  std::atomic<bool> released_ = false;

  std::mutex mutex_;
  std::shared_ptr<Channels> channels_;
  std::shared_ptr<const void> last_split_request_;
  int times_split_ = 0;  // It counts only the present generation.
  // An entry is null if that group is closed, or does not hold this rank.
  std::vector<std::shared_ptr<GroupImpl>> splits_;
};

}  // namespace rankmesh::detail
