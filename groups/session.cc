#include "rankmesh/groups/session.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "rankmesh/comm/runtime/any_source.h"
#include "rankmesh/comm/runtime/group_impl.h"

namespace rankmesh::detail {

Session::Session(Plan plan, GlobalRank rank, at::Device device, std::shared_ptr<Job> job,
                 std::shared_ptr<Layout> layout)
    : plan(std::move(plan)),
      layout(layout ? std::move(layout) : std::make_shared<Layout>(this->plan)),
      rank(rank),
      device(device),
      job(std::move(job)),
      checks(this->plan.spec().runtime.checks) {
  answer_receivers(*this->job);
}

Group Session::make_group(const std::string& name, const Ranks& members,
                          const GroupOptions& options) {
  GroupInfo info = whole_job(layout, rank, device);
  info.name = name;
  info.ranks = members;
  info.rank = members.index_of(rank).value();
  if (const auto& nodes = plan.placement().nodes) info.node = nodes->of(rank);
  const std::scoped_lock lock(mutex_);
  if (closed_) throw AbortedError("cannot make the group " + name + ": the collection is closed");
  std::erase_if(groups_, [](const auto& entry) { return entry.second->is_released(); });
  if (groups_.contains(name)) throw ArgumentError("this rank already has a group called " + name);
  const bool is_temporary = layout->is_frameworks ? name != "world" : !plan.has_group(name);
  if (is_temporary) info.incarnation = times_made_[unique_name(info)]++;
  const auto& group = groups_[name] = GroupImpl::with_shadow(info, job, options);
  for (const auto& each : {group, group->shadow()}) {
    each->is_temporary = is_temporary;
    each->checks = checks.load();
    each->timing = timing.load();
  }
  return Group(group);
}

Group Session::make_or_share(const std::string& name, const Ranks& members, GroupOptions options) {
  if (!plan.spec().runtime.share_communicators || members.size() == 1)
    return make_group(name, members, options);
  options.within_node.reset();
  options.within.reset();
  std::erase_if(shareable_, [](const auto& earlier) { return earlier.first.is_closed(); });
  for (const auto& [earlier, its_options] : shareable_) {
    if (earlier.ranks() == members && its_options == options) return earlier;
  }
  return shareable_.emplace_back(make_group(name, members, options), options).first;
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
