#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "rankmesh/comm/group.h"
#include "rankmesh/comm/runtime/job.h"
#include "rankmesh/groups/change.h"
#include "rankmesh/groups/job_layout.h"
#include "rankmesh/groups/membership.h"
#include "rankmesh/groups/status/report.h"
#include "rankmesh/topology/plan.h"

namespace rankmesh::detail {

class Suspension;

/// What a built collection owns: one rank's groups in one job. Copies of the collection share it.
/// The methods that it has in common with the collection mean the same.
class Session {
 public:
  /// For a rank that has no peers, or only imagines them. Without a `layout`, the plan is it.
  Session(Plan plan, GlobalRank rank, at::Device device, std::shared_ptr<Job> job,
          std::shared_ptr<JobLayout> layout = nullptr);
  /// Takes the process's seat. `plan` is that of the seating.
  static std::shared_ptr<Session> enter(std::shared_ptr<Membership> membership,
                                        const RankAssignment& assignment, Plan plan,
                                        at::Device device, std::shared_ptr<Job> job,
                                        std::shared_ptr<JobLayout> layout = nullptr);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { close_at_end(std::uncaught_exceptions() > exceptions_at_start_); }

  /// Makes a group that holds this rank. Nothing is connected.
  Group make_group(const std::string& name, const Ranks& members, const GroupOptions& options);
  /// The same, or under `runtime.share_communicators` an earlier one of these that has the same
  /// members and options. All its members find the same one, since all are in that one too.
  Group make_or_share(const std::string& name, const Ranks& members, GroupOptions options);
  /// Idempotent, and never throws. After a `failure`, unfinished calls are cut short. Returns the
  /// failure of GPU work that the program has not been told of, if there is one.
  std::exception_ptr close(bool failure);
  /// The same where nothing can be thrown. In a job that cannot recover, that failure ends the
  /// process.
  void close_at_end(bool failure);

  [[nodiscard]] int launcher_rank() const;
  /// Where the ranks run now.
  [[nodiscard]] Placement placement() const;

  // The ranks of a mesh, or of the whole job, wait for one another in a group for each purpose.
  static constexpr const char* kSuspending = "suspend/resume";
  static constexpr const char* kCommitting = "commit_step";
  Group internal_group(const std::string& mesh, const std::string& purpose);
  void abort_internal_groups(const std::string& mesh) const;

  // In session_commit.cc.

  void commit_step(const std::string& mesh);

  // In session_recovery.cc.

  Change regroup();
  /// The result takes over the job, and this one is closed.
  std::shared_ptr<Session> shrink(const std::string& axis);
  [[nodiscard]] int generation() const;
  [[nodiscard]] std::optional<Change> last_change() const;

  // In session_suspension.cc. `mesh` is one of `meshes`, or empty for the whole job.

  void suspend(const std::string& mesh, bool offload);
  void resume(const std::string& mesh);
  [[nodiscard]] bool is_suspended(const std::string& mesh) const;

  const Plan plan;  ///< of the spec that the ranks met with
  const std::shared_ptr<JobLayout> layout;
  const GlobalRank rank;
  const at::Device device;
  const std::shared_ptr<Job> job;
  std::function<JobReport()> status;
  /// What new groups start with.
  std::atomic<RuntimeSpec::Checks> checks;
  std::atomic<bool> timing = false;

 private:
  using Groups = std::vector<std::shared_ptr<GroupImpl>>;

  /// By name, which gives all ranks one order in which to close or suspend them.
  [[nodiscard]] Groups sorted_groups(const std::string& mesh = "") const;
  [[nodiscard]] std::optional<Group> find_group(const std::string& name) const;
  /// That of its `world`, which the program may have changed.
  [[nodiscard]] Duration timeout_of(const std::string& mesh) const;
  void check_open(const std::string& step) const;

  /// If the job goes on without this rank, it closes the session and throws ExcludedError.
  RankAssignment decide(const std::string& axis, std::unique_lock<std::mutex>& changing);
  void end_generation();
  void interrupt_if_regrouping();
  /// With the mutex held: brings a group into the state that the others are in.
  void sync_state(GroupImpl& group) const;
  /// With the mutex held. Null if there is none.
  [[nodiscard]] std::shared_ptr<Suspension> suspension_of(const std::string& mesh) const;
  void mark_suspended(const std::string& mesh, std::optional<std::shared_ptr<Suspension>> state);

  int exceptions_at_start_ = std::uncaught_exceptions();
  std::once_flag closing_;
  std::shared_ptr<Membership> membership_;  // null without peers
  std::mutex changing_;                     // held from one generation to the next, and to close
  std::atomic<bool> has_successor_ = false;

  mutable std::mutex mutex_;
  bool closed_ = false;
  RankAssignment assignment_;
  std::optional<Change> last_change_;
  std::map<std::string, std::shared_ptr<GroupImpl>> groups_;
  std::vector<std::pair<Group, GroupOptions>> shareable_;
  std::map<std::string, int> times_made_;  // in this generation, by name and members
  std::map<std::string, std::shared_ptr<Suspension>> suspended_;  // by mesh; null if half done
};

/// Whether the group of this name belongs to that one of `meshes`. All belong to the empty name.
inline bool is_of_mesh(const std::string& group, const std::string& mesh) {
  return mesh.empty() || group.starts_with(mesh + ".");
}

}  // namespace rankmesh::detail
