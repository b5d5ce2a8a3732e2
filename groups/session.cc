#include "rankmesh/groups/session.h"

#include <algorithm>
#include <ranges>

#include <fmt/format.h>

#include "rankmesh/comm/runtime/group_impl.h"
#include "rankmesh/control/log.h"
#include "rankmesh/topology/spec/group_names.h"

namespace rankmesh::detail {

Session::Session(Plan plan, GlobalRank rank, at::Device device, std::shared_ptr<Job> job,
                 std::shared_ptr<JobLayout> layout)
    : plan(std::move(plan)),
      layout(layout ? std::move(layout) : std::make_shared<JobLayout>(this->plan)),
      rank(rank),
      device(device),
      job(std::move(job)),
      checks(this->plan.spec().runtime.checks),
      assignment_{.first_size = this->plan.world_size()} {}

Group Session::make_group(const std::string& name, const Ranks& members,
                          const GroupOptions& options) {
  job->require_own_process("the collection");
  GroupInfo info = world_info(layout, rank, device);
  info.name = name;
  info.ranks = members;
  info.rank = members.index_of(rank).value();
  if (const auto& nodes = plan.placement().nodes) info.node = nodes->of(rank);
  const std::scoped_lock lock(mutex_);
  if (closed_) throw AbortedError("cannot make the group " + name + ": the collection is closed");
  std::erase_if(groups_, [](const auto& entry) { return entry.second->is_released(); });
  if (groups_.contains(name)) throw ArgumentError("this rank already has a group called " + name);
  const bool is_temporary = layout->is_set_by_framework ? name != "world" : !plan.has_group(name);
  // After a shrink, the same rank numbers belong to other processes. Those must not find the old
  // group's keys in the store.
  info.generation = assignment_.last_shrink;
  if (is_temporary) {
    info.incarnation = times_made_[unique_name(info)]++;
    info.generation = assignment_.generation;
  }
  const auto& group = groups_[name] = GroupImpl::with_shadow(info, job, options);
  for (const auto& each : {group, group->shadow()}) {
    each->is_temporary = is_temporary;
    each->checks = checks.load();
    each->timing = timing.load();
  }
  sync_state(*group);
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

void Session::close_at_end(bool failure) {
  const std::exception_ptr unreported = close(failure);
  if (!unreported || failure) return;
  try {
    std::rethrow_exception(unreported);
  } catch (const std::exception& error) {
    const std::string why =
        "the GPU work below failed, and the program destroyed its collection without being told. "
        "Its results may be wrong.\n";
    if (!job->can_recover) end_process(why + error.what());
    report_error(why + error.what());
  }
}

std::exception_ptr Session::close(bool failure) {
  if (!job->holds_resources || job->is_inherited() || has_successor_) return nullptr;
  std::exception_ptr unreported;
  std::call_once(closing_, [&] {
    const auto cut_short = [&] { return failure || job->failed; };
    job->generation()->watch->fail_if_gpu_is_broken();
    if (!cut_short()) job->rpc->drain();
    if (membership_) membership_->acceptor.leave();
    const std::scoped_lock changing(changing_);
    const std::shared_ptr<Peers> peers = job->generation()->peers;
    job->recorder->note_closing(failure);
    if (peers) peers->begin_closing();
    // The groups stay open meanwhile, since served functions may use them.
    if (peers && !cut_short() && job->rpc->server().serves_anything())
      peers->wait_until_all_close(Deadline(plan.spec().runtime.timeout));
    {
      const std::scoped_lock lock(mutex_);
      closed_ = true;
    }
    job->transfers->note_closing();
    GroupImpl::close(sorted_groups(), cut_short);
    const std::shared_ptr<DeviceWatch> watch = job->generation()->watch;
    watch->stop();
    unreported = watch->untold_failure();
    if (membership_) membership_->listen({});
    job->callbacks.stop();
    job->rpc->close();
    job->watchdog->stop();
    if (membership_) membership_->leave(cut_short());
  });
  return unreported;
}

int Session::launcher_rank() const {
  if (!membership_) return plan.placement().launcher_rank(rank);
  return membership_->config.sites.launcher_rank(GlobalRank(membership_->acceptor.process));
}

Placement Session::placement() const {
  const std::scoped_lock lock(mutex_);
  return assignment_.replaced.empty() ? plan.placement()
                                      : membership_->config.placement_of(assignment_);
}

Session::Groups Session::sorted_groups(const std::string& mesh) const {
  const std::scoped_lock lock(mutex_);
  Groups found;
  for (const auto& [name, group] : groups_) {
    if (is_of_mesh(name, mesh)) found.push_back(group);
  }
  return found;
}

std::optional<Group> Session::find_group(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = groups_.find(name);
  return found != groups_.end() ? std::optional(Group(found->second)) : std::nullopt;
}

Duration Session::timeout_of(const std::string& mesh) const {
  const std::optional<Group> world = find_group(qualify(mesh, "world"));
  return world ? world->timeout() : plan.spec().runtime.timeout;
}

Group Session::internal_group(const std::string& mesh, const std::string& purpose) {
  check_open(purpose);
  const Ranks members = mesh.empty() ? Ranks::range(0, plan.world_size()) : plan.mesh(mesh).ranks();
  if (!members.contains(rank)) {
    throw ArgumentError(fmt::format(
        "{} is not in the mesh {}, and only the ranks of a mesh may call {} on its collection",
        layout->describe(rank), mesh, purpose));
  }
  const std::string name = qualify(mesh, purpose);
  const std::optional<Group> made = find_group(name);
  const Duration timeout = timeout_of(mesh);
  Group group = made ? *made : make_group(name, members, {.timeout = timeout});
  group.set_timeout(timeout);
  group.cpu().set_timeout(timeout);
  return group;
}

void Session::abort_internal_groups(const std::string& mesh) const {
  for (const char* purpose : {kSuspending, kCommitting}) {
    if (const std::optional<Group> group = find_group(qualify(mesh, purpose))) {
      group->abort();
      group->cpu().abort();
    }
  }
}

void Session::check_open(const std::string& step) const {
  const std::scoped_lock lock(mutex_);
  if (closed_) throw AbortedError("cannot " + step + ": the collection is closed");
}

void Session::sync_state(GroupImpl& group) const {
  const auto alarm =
      membership_ ? membership_->acceptor.alarm(assignment_.generation) : std::nullopt;
  const bool is_suspended = std::ranges::any_of(
      std::views::keys(suspended_), [&](const auto& mesh) { return is_of_mesh(group.name, mesh); });
  group.for_each_in_family([&](GroupImpl& each) {
    if (alarm) {
      each.channels()->interrupt(*alarm);
    } else {
      each.channels()->set_suspended(is_suspended);
    }
  });
}

}  // namespace rankmesh::detail
