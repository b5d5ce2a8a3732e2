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

/// The state behind a built collection: one rank's groups in one job. Copies of the collection
/// share it. A method that has the same name as one of ProcessGroupCollection has the same
/// contract. A `mesh` argument names one of the spec's `meshes`, or is empty for the whole job.
class Session {
 public:
  /// Makes the session of a rank that has no peers, which is either the only rank of its job or a
  /// FakeRank. If `layout` is null, one is made from `plan`.
  Session(Plan plan, GlobalRank rank, at::Device device, std::shared_ptr<Job> job,
          std::shared_ptr<JobLayout> layout = nullptr);
  /// Makes the session of the rank that `assignment` gives this process, and starts answering the
  /// other ranks. `plan` must be the plan for that assignment.
  static std::shared_ptr<Session> enter(std::shared_ptr<Membership> membership,
                                        const RankAssignment& assignment, Plan plan,
                                        at::Device device, std::shared_ptr<Job> job,
                                        std::shared_ptr<JobLayout> layout = nullptr);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { close_at_end(std::uncaught_exceptions() > exceptions_at_start_); }

  /// Makes a group, of which this rank must be a member. It does not connect the group.
  Group make_group(const std::string& name, const Ranks& members, const GroupOptions& options);
  /// Does the same, unless `runtime.share_communicators` is set and this method has already made a
  /// group with the same members and options. Then it returns that group. Every member makes the
  /// same choice, because all of them are in the earlier group too.
  Group make_or_share(const std::string& name, const Ranks& members, GroupOptions options);
  /// Closes the session, unless it is already closed, and never throws. After a `failure`,
  /// unfinished calls are aborted. If GPU work has failed and no call has thrown that error yet, it
  /// returns the error.
  std::exception_ptr close(bool failure);
  /// Closes the session where nothing can be thrown, as in a destructor. Unless `failure` is set,
  /// an error that close() returns is printed, and it also ends the process if the job cannot
  /// recover.
  void close_at_end(bool failure);

  [[nodiscard]] int launcher_rank() const;
  /// Returns where the ranks run now, which differs from the plan's placement once spares have
  /// replaced ranks.
  [[nodiscard]] Placement placement() const;

  // For each of these purposes, the ranks of a mesh wait for one another in an internal group,
  // which is made on first use.
  static constexpr const char* kSuspending = "suspend/resume";
  static constexpr const char* kCommitting = "commit_step";
  Group internal_group(const std::string& mesh, const std::string& purpose);
  void abort_internal_groups(const std::string& mesh) const;

  // Defined in session_commit.cc.

  void commit_step(const std::string& mesh);

  // Defined in session_recovery.cc.

  Change regroup();
  /// Returns the session that takes over the job, and closes this one.
  std::shared_ptr<Session> shrink(const std::string& axis);
  [[nodiscard]] int generation() const;
  [[nodiscard]] std::optional<Change> last_change() const;

  // Defined in session_suspension.cc.

  void suspend(const std::string& mesh, bool offload);
  void resume(const std::string& mesh);
  [[nodiscard]] bool is_suspended(const std::string& mesh) const;

  /// The plan that the session was built with. A framework's later plans are in `layout`.
  const Plan plan;
  const std::shared_ptr<JobLayout> layout;
  const GlobalRank rank;
  const at::Device device;
  const std::shared_ptr<Job> job;
  /// Produces the job's status report. It is empty under run_ranks() and for a FakeRank.
  std::function<JobReport()> status;
  /// New groups start with these two settings.
  std::atomic<RuntimeSpec::Checks> checks;
  std::atomic<bool> timing = false;

 private:
  using Groups = std::vector<std::shared_ptr<GroupImpl>>;

  /// Returns the groups sorted by name, so that all ranks close or suspend them in the same order.
  [[nodiscard]] Groups sorted_groups(const std::string& mesh = "") const;
  [[nodiscard]] std::optional<Group> find_group(const std::string& name) const;
  /// Returns the timeout of the mesh's `world` group, which the program may have changed.
  [[nodiscard]] Duration timeout_of(const std::string& mesh) const;
  /// Throws an AbortedError that names `step` if the session is closed.
  void check_open(const std::string& step) const;

  /// Agrees with the other ranks on the next assignment. `axis` is empty for a regroup. If the job
  /// goes on without this rank, it unlocks `changing`, closes the session and throws ExcludedError.
  RankAssignment decide(const std::string& axis, std::unique_lock<std::mutex>& changing);
  void end_generation();
  /// Makes the calls in progress fail if some rank has begun to regroup.
  void interrupt_if_regrouping();
  /// Interrupts or suspends a group if the session is in that state. The caller must hold `mutex_`.
  void sync_state(GroupImpl& group) const;
  /// Returns null if the mesh is not suspended, and throws if suspending or resuming it has not
  /// finished. The caller must hold `mutex_`.
  [[nodiscard]] std::shared_ptr<Suspension> suspension_of(const std::string& mesh) const;
  /// Sets the mesh's entry in `suspended_`, or removes it if `state` is nullopt, and tells the
  /// mesh's groups.
  void mark_suspended(const std::string& mesh, std::optional<std::shared_ptr<Suspension>> state);

  int exceptions_at_start_ = std::uncaught_exceptions();
  std::once_flag closing_;
  std::shared_ptr<Membership> membership_;   ///< Null if the rank has no peers.
  std::mutex changing_;                      ///< Held while regrouping, shrinking or closing.
  std::atomic<bool> has_successor_ = false;  ///< Set once shrink() has handed the job on.

  mutable std::mutex mutex_;
  bool closed_ = false;
  RankAssignment assignment_;
  std::optional<Change> last_change_;
  std::map<std::string, std::shared_ptr<GroupImpl>> groups_;
  std::vector<std::pair<Group, GroupOptions>> shareable_;
  /// How often each temporary group was made in this generation, by unique_name().
  std::map<std::string, int> times_made_;
  /// The suspended meshes. An entry is null while its mesh is being suspended or resumed.
  std::map<std::string, std::shared_ptr<Suspension>> suspended_;
};

/// Returns whether the group with this name belongs to `mesh`. Every group belongs to the empty
/// name, which stands for the whole job.
inline bool is_of_mesh(const std::string& group, const std::string& mesh) {
  return mesh.empty() || group.starts_with(mesh + ".");
}

}  // namespace rankmesh::detail
