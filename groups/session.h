#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "rankmesh/comm/group.h"
#include "rankmesh/comm/runtime/job.h"
#include "rankmesh/groups/layout.h"
#include "rankmesh/groups/status/report.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

/// What a built collection owns: one rank's groups in one job. Copies of the collection share it.
class Session {
 public:
  /// Without a `layout`, the plan is it.
  Session(Plan plan, GlobalRank rank, at::Device device, std::shared_ptr<Job> job,
          std::shared_ptr<Layout> layout = nullptr);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { close(std::uncaught_exceptions() > exceptions_at_start_); }

  /// Makes a group that holds this rank. Nothing is connected.
  Group make_group(const std::string& name, const Ranks& members, const GroupOptions& options);
  /// The same, or under `runtime.share_communicators` an earlier one of these that has the same
  /// members and options. All its members find the same one, since all are in that one too.
  Group make_or_share(const std::string& name, const Ranks& members, GroupOptions options);

  /// Every rank calls it, while none of its threads starts a call. It ends the calls in flight as
  /// close() does, drops every communicator, and waits for the other ranks. Then every group is
  /// usable, a failed one too, and connects again on first use. If it throws, the groups refuse
  /// calls until every rank has called it again.
  void next_generation();
  /// Idempotent, and never throws. After a `failure`, unfinished calls are cut short.
  void close(bool failure);

  const Plan plan;  ///< of the spec that the ranks met with
  const std::shared_ptr<Layout> layout;
  const GlobalRank rank;
  const at::Device device;
  const std::shared_ptr<Job> job;
  std::function<JobReport()> status;  ///< unset for in-process ranks and stand-ins
  /// What new groups start with.
  std::atomic<RuntimeSpec::Checks> checks;
  std::atomic<bool> timing = false;

 private:
  /// By name, which gives all ranks one order in which to close them.
  [[nodiscard]] std::vector<std::shared_ptr<GroupImpl>> sorted_groups() const;

  int exceptions_at_start_ = std::uncaught_exceptions();
  std::once_flag closing_;
  std::mutex mutex_;
  bool closed_ = false;
  std::map<std::string, std::shared_ptr<GroupImpl>> groups_;
  std::vector<std::pair<Group, GroupOptions>> shareable_;
  std::map<std::string, int> times_made_;  // by name and members
};

}  // namespace rankmesh::detail
