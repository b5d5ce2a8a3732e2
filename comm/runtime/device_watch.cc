#include "rankmesh/comm/runtime/device_watch.h"

#include <algorithm>
#include <cstdlib>
#include <thread>
#include <utility>

#include <fmt/format.h>

#include "rankmesh/comm/runtime/channels.h"
#include "rankmesh/comm/runtime/device_agreement.h"
#include "rankmesh/control/failure.h"
#include "rankmesh/control/log.h"

namespace rankmesh::detail {

void end_process(const std::string& why) {
  report_error("Ending the process: " + why);
  std::abort();
}

void DeviceWatch::start(Watchdog& watchdog) {
  watchdog.watch([weak = weak_from_this()] {
    const auto self = weak.lock();
    if (!self || self->stopped_) return false;
    run_reporting([&] { self->check(); });
    return true;
  });
}

void DeviceWatch::add(const std::shared_ptr<Channels>& group) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(groups_, [](const auto& earlier) { return earlier.expired(); });
  groups_.push_back(group);
  if (failure_) group->share_failure(*failure_, error_);
}

DeviceWatch::Groups DeviceWatch::groups() {
  Groups alive;
  const std::scoped_lock lock(mutex_);
  for (const auto& group : groups_) {
    if (auto locked = group.lock()) alive.push_back(std::move(locked));
  }
  return alive;
}

bool DeviceWatch::fail(GpuFailure failure, const std::exception_ptr& error,
                       const std::function<bool()>& mark_source) {
  return adopt(std::move(failure), error, /*is_own=*/true, mark_source);
}

std::optional<Verdict> DeviceWatch::gpu_error(const GroupInfo& group) const {
  const std::optional<std::string> error = context_.gpu.error();
  if (!error) return std::nullopt;
  return group.blame(group.rank, Verdict::Cause::kGpuError, "had a CUDA error: " + *error);
}

bool DeviceWatch::fail_if_gpu_is_broken() {
  const Groups all = groups();
  const std::optional<Verdict> verdict = all.empty() ? std::nullopt : gpu_error(all[0]->group());
  if (!verdict) return false;
  fail({.message = verdict->text, .verdict = *verdict},
       std::make_exception_ptr(GpuError(verdict->text, *verdict)));
  return true;
}

std::optional<GpuFailure> DeviceWatch::failure() {
  const std::scoped_lock lock(mutex_);
  return failure_;
}

void DeviceWatch::hear(const GpuFailure& failure) {
  adopt(failure,
        failure.timed_out ? std::make_exception_ptr(TimeoutError(failure.message, failure.verdict))
                          : std::make_exception_ptr(PeerError(failure.message, failure.verdict)),
        /*is_own=*/false);
}

bool DeviceWatch::adopt(GpuFailure failure, const std::exception_ptr& error, bool is_own,
                        const std::function<bool()>& mark_source) {
  Groups all;
  const std::scoped_lock lock(mutex_);
  if (failure_) return false;
  failure_ = std::move(failure);
  error_ = error;
  // This step is queued first. A thread that is thrown the error queues the release of the kernels,
  // and that must come after it.
  steps_.post([self = shared_from_this(), is_own] { self->spread(is_own); });
  has_failed_ = true;
  // Calls on which the members disagreed can finish, and leave wrong values.
  may_have_garbage_ = failure_->verdict.cause == Verdict::Cause::kDifferentOperation;
  const bool is_marked = !mark_source || mark_source();
  for (const auto& weak : groups_) {
    const auto& group = all.emplace_back(weak.lock());
    if (!group) continue;
    may_have_garbage_ |= group->work().may_be_busy() || group->work().was_captured();
    group->share_failure(*failure_, error_);
  }
  return is_marked;
}

void DeviceWatch::spread(bool is_own) {
  // A round's result reaches the ranks at slightly different times.
  constexpr Duration kTimeForAllToHear = std::chrono::milliseconds(50);
  const Verdict verdict = failure().value().verdict;
  if (context_.peers) {
    if (is_own) context_.peers->announce_gpu_failure();
    std::this_thread::sleep_for(kTimeForAllToHear);
  }
  // If these connections closed any earlier, a peer would mistake that for a failure of its own.
  for (const auto& group : groups()) group->release_host_calls();
  if (context_.rpc) context_.rpc->interrupt("the job's GPU work has failed", verdict);
  if (context_.can_recover || context_.gpu.if_untold == Gpu::IfUntold::kReleaseKernels)
    release_kernels();
}

void DeviceWatch::note_told() {
  is_told_ = true;
  release_kernels();
}

void DeviceWatch::release_kernels() {
  if (is_releasing_.exchange(true)) return;
  steps_.post([self = shared_from_this()] {
    for (const auto& group : self->groups()) group->release_kernels();
  });
}

std::exception_ptr DeviceWatch::untold_failure() {
  const std::scoped_lock lock(mutex_);
  return may_have_garbage_ && !is_told_ ? error_ : nullptr;
}

void DeviceWatch::check() {
  if (!has_failed_) fail_if_gpu_is_broken();
  bool has_blocked_caller = false;
  bool waits_for_peers = false;
  for (const auto& group : groups()) {
    const PendingLaunches::Findings findings = group->work().sweep();
    has_blocked_caller |= group->is_starting_a_call();
    if (has_failed_ || group->work().is_released()) continue;
    compare_overdue_calls(*group);
    waits_for_peers |= !findings.stalled.empty() || group->work().was_captured();
    fail_if_stuck(*group, findings);
  }
  if (!has_failed_) {
    if (waits_for_peers && context_.peers) context_.peers->request_news();
    return;
  }
  // A thread that NCCL or CUDA blocks in a launch is thrown the error as soon as that returns.
  if (has_blocked_caller) release_kernels();
  act_on_untold_failure();
}

void DeviceWatch::fail_if_stuck(Channels& group, const PendingLaunches::Findings& findings) {
  const auto fail_call = [&](Record& call, const std::exception& cause) {
    if (call.is_failing || has_failed_) return;
    const std::string message = group.fail_unobserved(call, cause);
    if (!is_told_ && !group.is_starting_a_call())
      report_error(message + "\nThe next call on any group throws this.");
  };
  if (findings.broken) return fail_call(*findings.broken, PeerError(findings.error));
  if (findings.overdue)
    return fail_call(*findings.overdue, timeout_on_device(findings.overdue->deadline));
  for (const auto& call : findings.stalled) {
    if (context_.ended->block(*call))
      return fail_call(*call, PeerError("lost a peer while the GPU was waiting"));
  }
  if (group.work().was_captured()) fail_if_a_graph_needs_a_dead_rank(group.group());
}

// We cannot see whether a graph's replay is waiting, so the death of a member is enough to fail.
void DeviceWatch::fail_if_a_graph_needs_a_dead_rank(const GroupInfo& group) {
  for (const GlobalRank rank : context_.ended->all()) {
    const std::optional<int> member = group.ranks.index_of(rank);
    if (!member) continue;
    const std::optional<RankStatus>& closed = context_.ended->last_status(rank);
    if (closed && !closed->closed_after_failure) continue;
    const Verdict verdict =
        closed ? group.blame(*member, Verdict::Cause::kLeftEarly, "has left after a failure")
               : group.blame(*member, Verdict::Cause::kDeadOrFrozen,
                             "is dead: its process ended without closing");
    const std::string message =
        fmt::format("a CUDA graph on {} holds calls of {}, which has lost a member\n  verdict: {}",
                    group.describe(group.rank), group.name, verdict.finding);
    fail({.message = message, .verdict = verdict},
         std::make_exception_ptr(PeerError(message, verdict)));
    return;
  }
}

void DeviceWatch::act_on_untold_failure() {
  if (context_.can_recover || is_regrouping_ ||
      context_.gpu.if_untold != Gpu::IfUntold::kEndProcess || !untold_failure())
    return;
  if (!time_to_notice_) time_to_notice_.emplace(kTimeToNotice);
  if (!time_to_notice_->expired()) return;
  end_process(fmt::format(
      "the GPU work below failed {} ago, and the program has not called rankmesh since, so the "
      "error could not be thrown. The program is probably blocked behind that work. In a job with "
      "runtime.spares, it would be unblocked instead.\n{}",
      format_duration(kTimeToNotice), failure().value().message));
}

}  // namespace rankmesh::detail
