// Implements regroup() and shrink(), which take a session from one generation to the next.

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/comm/runtime/group_impl.h"
#include "rankmesh/comm/torch/process_group.h"
#include "rankmesh/control/log.h"
#include "rankmesh/groups/session.h"
#include "rankmesh/topology/plan/recovery.h"

namespace rankmesh::detail {
namespace {

Change change_between(const RankAssignment& last, const RankAssignment& next) {
  Change change{next.generation};
  for (const int rank : next.lost) change.lost.emplace_back(rank);
  const std::vector<int> before = last.origins();
  for (const int origin : next.origins()) {
    change.previous_ranks.emplace_back(
        static_cast<int>(std::ranges::lower_bound(before, origin) - before.begin()));
  }
  return change;
}

/// Logs the start of a generation other than the first. `rank` is this process's rank in it.
void log_generation(GlobalRank rank, const RankAssignment& next) {
  const char* remedy = next.last_shrink == next.generation ? "the job has shrunk without them"
                                                           : "spares have replaced them";
  log_info("rank {} begins generation {}: {}", rank.value(), next.generation,
           next.lost.empty() ? "no rank was lost"
                             : fmt::format("the lost ranks are {}, and {}",
                                           Ranks(next.lost).to_string(), remedy));
}

void begin_generation(Job& job, Generation generation, int number) {
  generation.number = number;
  job.enter(std::move(generation));
  job.recorder->note_generation(number);
}

}  // namespace

std::shared_ptr<Session> Session::enter(std::shared_ptr<Membership> membership,
                                        const RankAssignment& assignment, Plan plan,
                                        at::Device device, std::shared_ptr<Job> job,
                                        std::shared_ptr<JobLayout> layout) {
  const GlobalRank rank = assignment.rank_of(membership->acceptor.process).value();
  if (!layout) layout = std::make_shared<JobLayout>(plan);
  if (assignment.generation > 0) {
    log_generation(rank, assignment);
    layout->set_real_placement(membership->config.placement_of(assignment));
  }
  job->can_recover = plan.spec().runtime.spares.has_value();
  begin_generation(*job, membership->enter(assignment, layout, device), assignment.generation);

  auto session =
      std::make_shared<Session>(std::move(plan), rank, device, std::move(job), std::move(layout));
  session->assignment_ = assignment;
  if (assignment.generation > 0) session->last_change_ = change_between(assignment, assignment);
  session->membership_ = std::move(membership);
  session->membership_->listen(std::bind_front(&Session::interrupt_if_regrouping, session.get()));
  session->membership_->begin();
  return session;
}

Change Session::regroup() {
  job->before_step("regroup");
  std::unique_lock changing(changing_);
  const RankAssignment next = decide("", changing);
  log_generation(rank, next);
  end_generation();
  if (membership_) layout->set_real_placement(membership_->config.placement_of(next));
  Generation generation =
      membership_ ? membership_->enter(next, layout, device) : *job->generation();

  const std::scoped_lock lock(mutex_);
  begin_generation(*job, std::move(generation), next.generation);
  const bool store_has_moved = !next.has_same_store(assignment_);
  last_change_ = change_between(std::exchange(assignment_, next), next);
  suspended_.clear();
  times_made_.clear();
  for (const auto& [name, group] : groups_) {
    if (group->is_released()) continue;
    // Reset the count to match that on a spare, which is about to make this group for the first
    // time.
    if (group->is_temporary) times_made_[unique_name({name, group->ranks})] = 1;
    group->reopen();
    // A spare cannot know when a temporary group was first made. So if one joins the group, all
    // members switch to the store keys that the spare will use.
    const auto is_member = [&ranks = group->ranks](GlobalRank lost) {
      return ranks.contains(lost);
    };
    const bool has_newcomer =
        group->is_temporary && std::ranges::any_of(last_change_->lost, is_member);
    if (has_newcomer) {
      for (const auto& each : {group, group->shadow()}) {
        each->generation = next.generation;
        each->incarnation = 0;
      }
    }
    if (store_has_moved || has_newcomer) group->for_each_in_family(renew_torch_store);
    sync_state(*group);
  }
  if (membership_) membership_->begin();
  return *last_change_;
}

std::shared_ptr<Session> Session::shrink(const std::string& axis) {
  if (layout->is_set_by_framework)
    throw ArgumentError(
        "cannot shrink: that needs a layout from the spec, but the framework has laid out these "
        "ranks");
  check_shrinkable(plan, axis);
  job->before_step("shrink");
  std::unique_lock changing(changing_);
  const RankAssignment next = decide(axis, changing);
  end_generation();
  if (membership_) membership_->listen({});
  for (const auto& group : sorted_groups()) group->release();

  std::shared_ptr<Session> successor;
  if (membership_) {
    successor = enter(membership_, next, membership_->config.plan_of(next), device, job);
  } else {
    begin_generation(*job, *job->generation(), next.generation);
    successor = std::make_shared<Session>(plan, rank, device, job);
    successor->assignment_ = next;
  }
  successor->status = status;
  successor->checks = checks.load();
  successor->timing = timing.load();
  successor->last_change_ = change_between(assignment_, next);
  const std::scoped_lock lock(mutex_);
  closed_ = has_successor_ = true;
  return successor;
}

int Session::generation() const {
  const std::scoped_lock lock(mutex_);
  return assignment_.generation;
}

std::optional<Change> Session::last_change() const {
  const std::scoped_lock lock(mutex_);
  return last_change_;
}

RankAssignment Session::decide(const std::string& axis, std::unique_lock<std::mutex>& changing) {
  check_open("regroup");
  if (const std::optional<std::string> error = job->generation()->gpu.error()) {
    changing.unlock();
    close(/*failure=*/true);
    throw ExcludedError(
        fmt::format("{} had a CUDA error, after which a process cannot use its GPU again: {}. Its "
                    "collection is closed, so that the job can go on without it; end this process",
                    layout->describe(rank), *error));
  }
  if (!membership_) return {.generation = generation() + 1, .first_size = plan.world_size()};

  Verdict reason = job->recorder->first_verdict();
  reason.text =
      reason.finding.empty() ? layout->describe(rank) + " has asked for it" : reason.finding;
  RankAssignment next =
      membership_->decide({{axis}, std::move(reason), timeout_of(""), job->failed});
  const bool has_rank = next.rank_of(membership_->acceptor.process).has_value();
  if (has_rank && (!axis.empty() || next.world_size() == plan.world_size())) return next;

  const bool has_shrunk = next.world_size() < plan.world_size();
  changing.unlock();
  close(/*failure=*/true);
  throw ExcludedError(fmt::format(
      "{} {} in generation {}, and its collection is closed; end this process",
      layout->describe(rank),
      has_shrunk ? "was left out as the job shrank" : "was replaced by a spare", next.generation));
}

void Session::end_generation() {
  interrupt_if_regrouping();
  GroupImpl::close(sorted_groups(), [] { return true; });
}

void Session::interrupt_if_regrouping() {
  const std::scoped_lock lock(mutex_);
  const auto alarm =
      membership_ ? membership_->acceptor.alarm(assignment_.generation) : std::nullopt;
  if (!alarm) return;
  for (const auto& [name, group] : groups_) {
    if (!group->is_released()) sync_state(*group);
  }
  job->rpc->interrupt("the job is regrouping", *alarm);
}

}  // namespace rankmesh::detail
