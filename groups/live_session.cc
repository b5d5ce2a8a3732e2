#include "rankmesh/groups/live_session.h"

#include <utility>

#include "rankmesh/comm/live/live_group.h"

namespace rankmesh::detail {

LiveSession::LiveSession(Plan plan, GlobalRank rank, at::Device device, std::shared_ptr<Job> job)
    : Session(std::move(plan), rank, device), job_(std::move(job)) {}

LiveSession::~LiveSession() {
  close(std::uncaught_exceptions() > exceptions_at_start_);
}

Group LiveSession::make_group(const std::string& name, const Ranks& members,
                              const GroupOptions& options) {
  const std::scoped_lock lock(mutex_);
  if (closed_) throw AbortedError("cannot make the group " + name + ": the collection is closed");
  if (groups_.contains(name)) throw ArgumentError("this rank already has a group called " + name);
  return Group(groups_[name] = LiveGroup::with_shadow(group_info(name, members), job_, options));
}

void LiveSession::close(bool failure) {
  std::call_once(closing_, [&] {
    const auto hurry = [&] { return failure || job_->failed; };
    if (!hurry()) job_->switchboard->drain();
    job_->recorder->note_closing();
    if (job_->peers) job_->peers->begin_closing();
    // The groups stay open meanwhile, since served functions may use them.
    if (job_->peers && !hurry() && job_->switchboard->serves_anything())
      job_->peers->wait_until_all_close(Deadline(plan.spec().runtime.timeout));
    {
      const std::scoped_lock lock(mutex_);
      closed_ = true;
    }
    for (const auto& [name, group] : groups_) {
      if (!hurry()) group->await_device();
    }
    for (const auto& [name, group] : groups_) group->abort_unfinished_device_work();
    for (const auto& [name, group] : groups_) group->close(hurry());
    job_->switchboard->close();
    job_->watchdog->stop();
    if (job_->peers) job_->peers->leave(hurry());
  });
}

}  // namespace rankmesh::detail
