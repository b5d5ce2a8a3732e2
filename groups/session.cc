#include "rankmesh/groups/session.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "rankmesh/comm/runtime/any_source.h"
#include "rankmesh/comm/runtime/group_impl.h"

namespace rankmesh::detail {

GroupInfo whole_job(const Plan& plan, GlobalRank rank, at::Device device) {
  const auto is_planned = [plan, rank](const Ranks& members) {
    return std::ranges::any_of(plan.group_names(), [&](const std::string& name) {
      return plan.group_of(name, rank) == members;
    });
  };
  return {"world",
          Ranks::range(0, plan.world_size()),
          rank.value(),
          device,
          [plan](GlobalRank described) { return plan.describe(described); },
          is_planned};
}

Session::Session(Plan plan, GlobalRank rank, at::Device device, std::shared_ptr<Job> job)
    : plan(std::move(plan)),
      rank(rank),
      device(device),
      job(std::move(job)),
      checks(this->plan.spec().runtime.checks) {
  answer_receivers(*this->job);
}

Group Session::make_group(const std::string& name, const Ranks& members,
                          const GroupOptions& options) {
  GroupInfo info = whole_job(plan, rank, device);
  info.name = name;
  info.ranks = members;
  info.rank = members.index_of(rank).value();
  const std::scoped_lock lock(mutex_);
  if (closed_) throw AbortedError("cannot make the group " + name + ": the collection is closed");
  std::erase_if(groups_, [](const auto& entry) { return entry.second->is_released(); });
  if (groups_.contains(name)) throw ArgumentError("this rank already has a group called " + name);
  const bool is_temporary = !plan.has_group(name);
  if (is_temporary) info.incarnation = times_made_[unique_name(info)]++;
  const auto& group = groups_[name] = GroupImpl::with_shadow(info, job, options);
  for (const auto& each : {group, group->shadow()}) {
    each->is_temporary = is_temporary;
    each->checks = checks.load();
    each->timing = timing.load();
  }
  return Group(group);
}

void Session::next_generation() {
  const std::scoped_lock lock(mutex_);
  if (closed_) throw AbortedError("cannot start a generation: the collection is closed");
  GroupImpl::close(sorted_groups(), [&] { return job->failed.load(); });
  job->recorder->note_generation(++job->generation);
  if (job->peers) job->peers->agree_on(job->generation, Deadline(plan.spec().runtime.timeout));
  job->failed = false;
  for (const auto& [name, group] : groups_) group->reopen();
}

void Session::close(bool failure) {
  if (job->hooks.perform) return;  // A stand-in holds nothing, and its groups may outlive it.
  std::call_once(closing_, [&] {
    const auto cut_short = [&] { return failure || job->failed; };
    if (!cut_short()) job->rpc->drain();
    job->recorder->note_closing();
    if (job->peers) job->peers->begin_closing();
    // The groups stay open meanwhile, since served functions may use them.
    if (job->peers && !cut_short() && job->rpc->server().serves_anything())
      job->peers->wait_until_all_close(Deadline(plan.spec().runtime.timeout));
    {
      const std::scoped_lock lock(mutex_);
      closed_ = true;
    }
    GroupImpl::close(sorted_groups(), cut_short);
    job->callbacks.stop();
    job->rpc->close();
    job->watchdog->stop();
    if (job->peers) job->peers->leave(cut_short());
  });
}

std::vector<std::shared_ptr<GroupImpl>> Session::sorted_groups() const {
  const auto groups = std::views::values(groups_);
  return {groups.begin(), groups.end()};
}

}  // namespace rankmesh::detail
