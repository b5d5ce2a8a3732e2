#include "rankmesh/groups/live_session.h"

#include <utility>

#include "rankmesh/comm/live/live_group.h"

namespace rankmesh::detail {

LiveSession::LiveSession(Plan plan, GlobalRank rank, at::Device device, std::shared_ptr<Job> job,
                         std::function<void(bool)> leave)
    : Session(std::move(plan), rank, device),
      job_(std::move(job)),
      leave_(std::move(leave)),
      mesh_(std::make_shared<Mesh>(this->plan.mesh())) {
  set_checks(this->plan.spec().runtime.checks);
}

LiveSession::~LiveSession() {
  close(std::uncaught_exceptions() > exceptions_at_start_);
}

Group LiveSession::make_group(const std::string& name, const Ranks& members,
                              const GroupOptions& options) {
  const std::scoped_lock lock(mutex_);
  if (closed_) throw AbortedError("cannot make the group " + name + ": the collection is closed");
  if (groups_.contains(name)) throw ArgumentError("this rank already has a group called " + name);
  const GroupInfo info{name, members, members.index_of(rank).value(), device, mesh_};
  return Group(groups_[name] = LiveGroup::with_shadow(info, job_, options));
}

void LiveSession::set_checks(RuntimeSpec::Checks checks) {
  job_->checks_mismatch = checks.mismatch;
  job_->checks_nan = checks.nan;
}

RuntimeSpec::Checks LiveSession::checks() {
  return {.mismatch = job_->checks_mismatch, .nan = job_->checks_nan};
}

void LiveSession::close(bool failure) {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(closed_, true)) return;
  for (const auto& [name, group] : groups_) group->close(failure || job_->failed);
  job_->watchdog.stop();
  std::exchange(leave_, nullptr)(failure || job_->failed);
}

}  // namespace rankmesh::detail
