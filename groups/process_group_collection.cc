#include "rankmesh/groups/process_group_collection.h"

#include <algorithm>
#include <utility>

#include <fmt/format.h>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "rankmesh/groups/session.h"
#include "rankmesh/topology/base/spelling.h"
#include "rankmesh/topology/placement/crossing.h"
#include "rankmesh/topology/plan/builtin_groups.h"
#include "rankmesh/topology/spec/group_names.h"
#include "rankmesh/topology/spec/group_options.h"

namespace rankmesh {
namespace {

std::string level_name(std::string_view list, std::size_t level) {
  return fmt::format("{}.{}", list, level);
}

}  // namespace

ProcessGroupCollection::ProcessGroupCollection(std::shared_ptr<detail::Session> session)
    : session_(std::move(session)), plan_(session_->layout->plan()) {
  if (session_->job->holds_resources) detail::keep_alive_in_children(session_);
  if (plan_) {
    add_planned_groups();
  } else {
    add_group("world", Ranks::range(0, world_size()), session_->plan.options("world"), false);
  }
}

Group ProcessGroupCollection::operator[](std::string_view name) const {
  const auto found = groups_.find(name);
  if (found == groups_.end()) throw_unset(name);
  if (found->second.is_closed())
    throw UnsetGroupError(detail::quote(name) + " is unset, because it was closed");
  return found->second;
}

std::vector<Group> ProcessGroupCollection::levels(std::string_view name) const {
  std::vector<Group> list;
  while (groups_.contains(level_name(name, list.size())))
    list.push_back((*this)[level_name(name, list.size())]);
  if (!list.empty()) return list;
  if (has(name)) throw ArgumentError(fmt::format("{} is one group, not a list of levels", name));
  throw_unset(plan_ && plan_->has_group(detail::qualify(mesh_, level_name(name, 0)))
                  ? level_name(name, 0)
                  : std::string(name));
}

bool ProcessGroupCollection::has(std::string_view name) const {
  const auto found = groups_.find(name);
  return found != groups_.end() ? !found->second.is_closed()
                                : groups_.contains(level_name(name, 0));
}

std::vector<std::string> ProcessGroupCollection::names() const {
  std::vector<std::string> names;
  for (const auto& [name, group] : groups_) {
    if (!group.is_closed()) names.push_back(name);
  }
  return names;
}

void ProcessGroupCollection::set(const std::string& name, Group group) {
  if (name == "hcp") throw ArgumentError("hcp takes a list of groups, one for each level");
  unset(name);
  groups_.emplace(name, std::move(group));
}

void ProcessGroupCollection::set(const std::string& name, const std::vector<Group>& levels) {
  if (name != "hcp" && detail::is_builtin_group(name))
    throw ArgumentError(name + " takes one group, not a list");
  unset(name);
  for (std::size_t level = 0; level < levels.size(); ++level)
    groups_.emplace(level_name(name, level), levels[level]);
}

void ProcessGroupCollection::unset(const std::string& name) {
  std::erase_if(groups_, [&](const auto& entry) {
    return entry.first == name || entry.first.starts_with(name + ".");
  });
}

const Plan& ProcessGroupCollection::plan() const {
  if (plan_) return *plan_;
  std::ignore = session();
  throw Error(
      "the job has no plan: its framework has not laid out the ranks yet, or has used a layout "
      "that a spec cannot describe");
}

ProcessGroupCollection ProcessGroupCollection::mesh(const std::string& name) const {
  ProcessGroupCollection part;
  part.mesh_ = plan().mesh(name).name();
  part.session_ = session_;
  part.plan_ = plan_;
  if (part.mesh_ == mesh_) return *this;
  if (!mesh_.empty())
    throw ArgumentError("this is the collection of mesh " + mesh_ +
                        "; to get another mesh, call mesh() on the whole job's collection");
  for (const auto& [qualified, group] : groups_) {
    if (qualified.starts_with(name + "."))
      part.groups_.emplace(qualified.substr(name.size() + 1), group);
  }
  return part;
}

c10::intrusive_ptr<c10d::Store> ProcessGroupCollection::store() const {
  const std::optional<detail::StoreClient>& client = session().job->store;
  return client ? client->as_torch(session().plan.spec().runtime.timeout)
                : c10::intrusive_ptr<c10d::Store>();
}

GlobalRank ProcessGroupCollection::rank() const {
  return session().rank;
}

int ProcessGroupCollection::launcher_rank() const {
  return session().launcher_rank();
}

int ProcessGroupCollection::world_size() const {
  return session().plan.world_size();
}

at::Device ProcessGroupCollection::device() const {
  return session().device;
}

Group ProcessGroupCollection::new_group(const std::string& name, const std::vector<int>& ranks,
                                        GroupOptions options) {
  return new_group(name, Ranks(ranks), std::move(options));
}

Group ProcessGroupCollection::new_group(const std::string& name, const Ranks& ranks,
                                        GroupOptions options) {
  const Plan& known = plan_ ? *plan_ : session().plan;
  const auto refuse = [&](const std::string& why) {
    throw ArgumentError(fmt::format("new_group({}) on {}: {}", detail::quote(name),
                                    session_->layout->describe(rank()), why));
  };
  const bool has_mesh = !mesh_.empty() || known.mesh_names().empty();
  if (const auto problem =
          detail::problem_with_group_name(name, has_mesh ? &known.mesh(mesh_) : nullptr))
    refuse(*problem);
  const std::string full = detail::qualify(mesh_, name);
  if (has(name) || known.has_group(full) || known.has_group(level_name(full, 0)) ||
      known.has_group(full + ".world"))
    refuse("that name is taken");
  if (const auto problem = detail::problem_with_options(options)) refuse(*problem);
  if (!ranks.contains(rank()))
    refuse(fmt::format("this rank is not among {}, and only members call new_group",
                       ranks.to_string()));
  for (const GlobalRank member : ranks) {
    if (member.value() >= world_size())
      refuse(fmt::format("there is no rank {} in a world of {}", member.value(), world_size()));
  }
  if (const std::optional<Boundary> boundary = options.boundary()) {
    if (const auto crossing = detail::find_crossing(ranks, session_->placement(), *boundary))
      refuse(fmt::format("it must stay within a {}, but {}", name_of(*boundary), *crossing));
  }
  if (!options.timeout) options.timeout = known.spec().runtime.timeout;
  return add_group(name, ranks, options, /*may_share=*/false);
}

Group ProcessGroupCollection::add_group(const std::string& name, const Ranks& members,
                                        const GroupOptions& options, bool may_share) {
  const std::string full = detail::qualify(mesh_, name);
  if (const auto problem = detail::problem_with_options(options))
    throw ArgumentError(fmt::format("group {}: {}", full, *problem));
  std::erase_if(groups_, [](const auto& entry) { return entry.second.is_closed(); });
  const Group group = may_share ? session().make_or_share(full, members, options)
                                : session().make_group(full, members, options);
  groups_.insert_or_assign(name, group);
  return group;
}

void ProcessGroupCollection::lay_out(std::optional<Spec> spec) {
  if (!spec) {
    plan_.reset();
    return session().layout->replace(std::nullopt);
  }
  plan_ = Plan(std::move(*spec), session().plan.placement());
  detail::adopt(*session_->layout, *plan_, rank());
  add_planned_groups();
}

void ProcessGroupCollection::add_planned_groups() {
  for (const std::string& name : plan().group_names()) {
    const std::optional<Ranks> members = plan().group_of(name, rank());
    if (!members || has(name)) continue;
    const std::string owner = plan().owner_of(name);
    groups_.insert_or_assign(
        name, owner != name ? (*this)[owner]
                            : session_->make_or_share(name, *members, plan().options(name)));
  }
}

// All ranks go through the names in one order, so none waits for a group that another has yet to
// reach.
void ProcessGroupCollection::connect() const {
  for (const std::string& name : names()) (*this)[name].connect();
}

bool ProcessGroupCollection::is_initialized() const {
  return std::ranges::all_of(names(),
                             [&](const auto& name) { return (*this)[name].is_initialized(); });
}

void ProcessGroupCollection::set_timeout(Duration timeout) const {
  for (const Group& group : groups_and_shadows()) group.set_timeout(timeout);
}

Duration ProcessGroupCollection::timeout() const {
  Duration longest{0};
  for (const Group& group : groups_and_shadows()) longest = std::max(longest, group.timeout());
  return longest;
}

void ProcessGroupCollection::abort() const {
  for (const Group& group : groups_and_shadows()) group.abort();
  if (session_) session_->abort_internal_groups(mesh_);
}

void ProcessGroupCollection::set_checks(RuntimeSpec::Checks checks) const {
  if (session_) session_->checks = checks;
  for (const Group& group : groups_and_shadows()) group.set_checks(checks);
}

RuntimeSpec::Checks ProcessGroupCollection::checks() const {
  return session().checks;
}

std::vector<TraceEntry> ProcessGroupCollection::trace() const {
  std::vector<TraceEntry> entries;
  for (const Group& group : groups_and_shadows())
    std::ranges::move(group.trace(), std::back_inserter(entries));
  std::ranges::sort(entries, {}, &TraceEntry::id);
  return entries;
}

void ProcessGroupCollection::reset_trace() const {
  for (const Group& group : groups_and_shadows()) group.reset_trace();
}

void ProcessGroupCollection::set_timing(bool on) const {
  if (session_) session_->timing = on;
  for (const Group& group : groups_and_shadows()) group.set_timing(on);
}

std::map<std::string, GroupStats> ProcessGroupCollection::stats() const {
  std::map<std::string, GroupStats> used;
  for (const Group& group : groups_and_shadows()) {
    if (const GroupStats stats = group.stats(); stats.calls > 0) used[group.name()] = stats;
  }
  return used;
}

JobReport ProcessGroupCollection::status() const {
  session().job->require_own_process("the collection");
  if (session().status) return session().status();
  throw Error(
      "status() needs ranks that are on a network, so it does not work with in-process ranks or a "
      "FakeRank");
}

void ProcessGroupCollection::suspend(const SuspendOptions& options) const {
  session().suspend(mesh_, options.offload);
}

void ProcessGroupCollection::resume() const {
  session().resume(mesh_);
}

bool ProcessGroupCollection::is_suspended() const {
  return session().is_suspended(mesh_);
}

Group ProcessGroupCollection::suspending_group() const {
  return session().internal_group(mesh_, detail::Session::kSuspending).cpu();
}

std::vector<Group> ProcessGroupCollection::committing_groups() const {
  const Group group = session().internal_group(mesh_, detail::Session::kCommitting);
  return {group, group.cpu()};
}

void ProcessGroupCollection::commit_step() const {
  session().commit_step(mesh_);
}

bool ProcessGroupCollection::has_failed() const {
  return session().job->failed;
}

Change ProcessGroupCollection::regroup() const {
  return session().regroup();
}

ProcessGroupCollection ProcessGroupCollection::shrink(const std::string& axis) const {
  return ProcessGroupCollection(session().shrink(axis));
}

int ProcessGroupCollection::generation() const {
  return session().generation();
}

std::optional<Change> ProcessGroupCollection::last_change() const {
  return session().last_change();
}

void ProcessGroupCollection::close() const {
  if (!session_) return;
  if (const std::exception_ptr unreported = session_->close(/*failure=*/false))
    std::rethrow_exception(unreported);
}

void ProcessGroupCollection::close_after_failure() const {
  if (session_) session_->close(/*failure=*/true);
}

detail::Session& ProcessGroupCollection::session() const {
  if (!session_)
    throw Error(
        "this collection was filled by hand, so it has no plan, rank or device; use "
        "ProcessGroupCollection::Builder to get one that has");
  return *session_;
}

std::vector<Group> ProcessGroupCollection::groups_and_shadows() const {
  std::vector<Group> all;
  for (const auto& [name, group] : groups_) {
    for (const Group& each : {group, group.cpu()}) {
      if (std::ranges::count(all, each) == 0) all.push_back(each);
    }
  }
  return all;
}

void ProcessGroupCollection::throw_unset(std::string_view name) const {
  const std::string quoted = detail::quote(name);
  if (has(name))
    throw UnsetGroupError(
        fmt::format("{0} is a list of levels: use levels({0}), or ask for '{1}.0'", quoted, name));
  if (!session_)
    throw UnsetGroupError(
        quoted + " is unset, because this collection was filled by hand and it was never set");
  if (!plan_) throw UnsetGroupError(quoted + " is unset, because the framework has not made it");
  const std::string full = detail::qualify(mesh_, name);
  const bool removed = plan().has_group(full) && plan().group_of(full, rank());
  throw UnsetGroupError(
      fmt::format("{} is unset on {}, because {}", quoted, plan().describe(rank()),
                  removed ? "it was closed, or removed by hand" : plan().why_unset(full)));
}

}  // namespace rankmesh
