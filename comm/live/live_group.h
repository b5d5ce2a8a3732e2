#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "rankmesh/comm/core/group_impl.h"
#include "rankmesh/comm/live/channels.h"
#include "rankmesh/comm/live/device_call.h"
#include "rankmesh/comm/live/device_watch.h"
#include "rankmesh/comm/live/host_call.h"

namespace rankmesh::detail {

/// A group that communicates. It checks each task and hands it to the host or to the device.
class LiveGroup final : public GroupImpl {
 public:
  /// `options.timeout` must be set. Nothing is connected yet.
  static std::shared_ptr<LiveGroup> with_shadow(const GroupInfo& info,
                                                const std::shared_ptr<Job>& job,
                                                const GroupOptions& options);
  /// A null `shadow` makes the group its own.
  LiveGroup(const GroupInfo& info, const std::shared_ptr<Job>& job, const GroupOptions& options,
            std::shared_ptr<LiveGroup> shadow);

  std::shared_ptr<Completion> start(Task task) override;
  std::shared_ptr<Completion> start(Batch batch) override;
  std::any run(Task task) override;
  std::any run(Batch batch) override;
  void serve(const std::string& function, Handler handler, const ServeOptions& options) override;
  std::shared_ptr<Completion> call(Request request) override;

  std::shared_ptr<GroupImpl> shadow() override;
  std::shared_ptr<Communicator> connect(std::optional<int> peer) override;
  bool is_initialized() override;
  void set_timeout(Duration timeout) override { channels_->set_timeout(timeout); }
  Duration timeout() override { return channels_->timeout(); }
  void abort() override;
  std::vector<TraceEntry> trace() override;
  void reset_trace() override;

  std::exception_ptr failure() override { return channels_->cause(); }
  c10::intrusive_ptr<c10d::Store> store() override;
  c10d::Backend* device_backend(c10d::Backend& front) override;
  std::shared_ptr<GroupImpl> split(const std::shared_ptr<const void>& request,
                                   const std::vector<int>& members, Duration timeout) override;
  void release() override;

  // The steps of closing, which take in the shadow and the groups that were split off. Kernels
  // queue behind those of other groups, so every group takes one step before any takes the next.

  /// Returns once the work on the device is done, or some group of the job has failed.
  void await_device();
  void abort_unfinished_device_work();
  void close(bool hurry);

 private:
  void admit(const Call& call);
  std::shared_ptr<Ticket> open(const Call& call);
  std::shared_ptr<Completion> start_one(Task task, Blocking blocking);
  std::shared_ptr<Completion> start_batch(Batch batch, Blocking blocking);
  std::shared_ptr<Completion> start_host(Admitted call, Blocking blocking);
  std::shared_ptr<Completion> start_device(std::vector<Admitted> calls, Blocking blocking);
  std::vector<std::shared_ptr<LiveGroup>> splits();

  std::shared_ptr<Channels> channels_;
  std::shared_ptr<DeviceWatch> watch_;
  std::shared_ptr<LiveGroup> shadow_;
  std::shared_ptr<Job> job_;
  GroupOptions options_;
  bool is_split_ = false;

  std::mutex splitting_;
  std::shared_ptr<const void> last_split_request_;
  std::vector<std::shared_ptr<LiveGroup>> splits_;  // null for those that left this rank out
};

}  // namespace rankmesh::detail
