#include "rankmesh/groups/status/summary.h"

#include <algorithm>
#include <ranges>
#include <set>

#include <fmt/format.h>

#include "rankmesh/comm/runtime/verdict/status_encoding.h"
#include "rankmesh/groups/status/slow_stages.h"
#include "rankmesh/groups/status/stragglers.h"

namespace rankmesh::detail {
namespace {

RankReports reports_in(const Replies& replies) {
  RankReports reports;
  for (const auto& [rank, reply] : replies) {
    if (reply.state == PeerState::kAnswers) reports[rank] = decode<RankReport>(reply.body);
  }
  return reports;
}

bool waits_unusually_long(const RankReport& report) {
  constexpr std::int64_t kNoticeableMs = 50;
  return !report.call.empty() && report.waited_ms >= std::max(kNoticeableMs, 2 * report.usual_ms);
}

/// Returns the verdict on the call that has waited longest, among those that are overdue or can
/// never finish. A verdict with a known cause is preferred.
std::optional<Verdict> verdict_if_stuck(const RankReports& reports, Verdicts verdicts) {
  using enum Verdict::Cause;
  std::optional<Verdict> worst;
  std::pair<bool, std::int64_t> severity;
  for (const auto& [rank, report] : reports) {
    const CallVerdicts& own = verdicts[GlobalRank(rank)];
    const auto found = own.find(report.call_id);
    if (found == own.end()) continue;
    const Verdict::Cause cause = found->second.cause;
    const bool is_overdue =
        waits_unusually_long(report) && report.waited_ms >= kOverdueAfter.count();
    if (!is_overdue && cause != kDeadOrFrozen && cause != kUnreachable) continue;
    if (const std::pair its(cause != kUnknown, report.waited_ms); !worst || its > severity) {
      worst = found->second;
      severity = its;
    }
  }
  return worst;
}

/// Returns the verdict that a rank recorded with a GPU failure. Such a failure ends every call of
/// the job, so no waiting call is left to reveal it.
std::optional<Verdict> verdict_on_failed_gpu(const JobStatus& job) {
  for (const auto& [rank, status] : job.ranks) {
    if (!status.failure) continue;
    Verdict verdict = status.failure->verdict;
    verdict.text = verdict.finding;
    if (verdict.cause == Verdict::Cause::kGpuError || verdict.cause == Verdict::Cause::kGpuStuck)
      return verdict;
  }
  return std::nullopt;
}

std::vector<std::string> outermost_first(const Stack& stack) {
  std::vector<std::string> frames;
  for (const StackFrame& frame : stack | std::views::reverse) frames.push_back(frame.text);
  return frames;
}

JobReport::Rank rank_that_answered(int rank, const RankReport& report) {
  using enum JobReport::Rank::State;
  JobReport::Rank result{.rank = rank,
                         .state = report.call.empty() ? kWorking : kWaiting,
                         .host = report.host,
                         .call = report.call,
                         .waited_s = static_cast<double>(report.waited_ms) / 1000,
                         .line = report.line(),
                         .stack = outermost_first(report.stack),
                         .idle_s = static_cast<double>(report.idleness.idle_ms) / 1000};
  if (report.call.empty() && decode<RankStatus>(report.status).closed) result.state = kClosed;
  for (const auto& [group, function, stack] : report.served)
    result.serving.push_back({group, function, line_in(stack), outermost_first(stack)});
  for (const auto& [name, group] : report.groups)
    result.groups[name] = {group.calls, group.bytes, std::chrono::nanoseconds(group.waiting_ns)};
  return result;
}

JobReport::Rank rank_that_did_not(int rank, PeerState state, const JobStatus& job) {
  using enum JobReport::Rank::State;
  if (state == PeerState::kEnded)
    return {.rank = rank, .state = job.ranks.contains(GlobalRank(rank)) ? kClosed : kDead};
  return {.rank = rank, .state = state == PeerState::kSilent ? kStopped : kUnreachable};
}

/// Says how long all ranks have made no call. That is a stall if it is much longer than their usual
/// pauses, and some rank has not closed.
void note_idleness(JobReport& report, const RankReports& reports) {
  constexpr std::int64_t kShortestStallMs = 5000;
  std::optional<std::int64_t> idle_ms;
  std::optional<std::int64_t> usual_ms;
  bool is_running = false;
  for (const auto& [rank, each] : reports) {
    const auto& [its_idle_ms, its_usual_ms, last_call] = each.idleness;
    idle_ms = std::min(its_idle_ms, idle_ms.value_or(its_idle_ms));
    // The whole job pauses no longer than any one rank that makes calls.
    if (its_usual_ms > 0) usual_ms = std::min(its_usual_ms, usual_ms.value_or(its_usual_ms));
    is_running |= report.ranks[rank].state != JobReport::Rank::State::kClosed;
  }
  report.idle_s = static_cast<double>(idle_ms.value_or(0)) / 1000;
  report.stalled = is_running && idle_ms >= std::max(kShortestStallMs, 2 * usual_ms.value_or(0));
}

/// Returns the names that Plan::mesh() takes.
std::vector<std::string> meshes_in(const Plan& plan) {
  const std::vector<std::string> names = plan.mesh_names();
  return names.empty() ? std::vector<std::string>{""} : names;
}

std::vector<JobReport::SlowStage> slow_stages_in(const Plan& plan, const RankReports& reports) {
  std::vector<JobReport::SlowStage> slow;
  for (const std::string& name : meshes_in(plan)) {
    const Mesh& mesh = plan.mesh(name);
    if (!mesh.has_stages()) continue;
    std::map<int, std::vector<int>> stages;
    for (const GlobalRank rank : Ranks::range(0, plan.world_size())) {
      if (mesh.contains(rank)) stages[mesh.stage(rank)].push_back(rank.value());
    }
    for (const JobReport::SlowStage& each : find_slow_stages(reports, stages))
      slow.emplace_back(each).mesh = name;
  }
  return slow;
}

/// Returns a rank's role for find_stragglers(), which is its pipeline stage in each mesh that it
/// belongs to.
std::string role_in(const std::optional<Plan>& plan, int number) {
  if (!plan) return "";
  const GlobalRank rank(number);
  std::string role;
  for (const std::string& name : meshes_in(*plan)) {
    const Mesh& mesh = plan->mesh(name);
    if (mesh.contains(rank))
      role += fmt::format("{} {} ", name, mesh.has_stages() ? mesh.stage(rank) : 0);
  }
  return role;
}

std::string host_of_all_stragglers(const JobReport& report) {
  std::set<std::string> all;
  std::set<std::string> late;
  for (const JobReport::Rank& rank : report.ranks) all.insert(rank.host);
  all.erase("");
  for (const JobReport::Straggler& each : report.stragglers)
    late.insert(report.ranks[each.rank].host);
  return late.size() == 1 && all.size() > 1 ? *late.begin() : "";
}

std::vector<JobReport::Kind> mesh_of(const std::optional<Plan>& plan, int world_size) {
  if (!plan) return {{"world", {Ranks::range(0, world_size).to_vector()}}};
  std::vector<JobReport::Kind> kinds;
  for (const std::string& name : plan->group_names()) {
    std::vector<std::vector<int>> groups;
    plan->for_each_group(name,
                         [&](const Ranks& members) { groups.push_back(members.to_vector()); });
    if (!groups.empty()) kinds.emplace_back(name, std::move(groups));
  }
  return kinds;
}

}  // namespace

Duration time_to_know_more(const Replies& replies) {
  Duration longest{0};
  bool needs_time = false;
  for (const auto& [rank, report] : reports_in(replies)) {
    if (waits_unusually_long(report)) longest = std::max(longest, Duration(report.waited_ms));
    needs_time |= report.needs_time;
  }
  const auto is_silent = [](const auto& entry) { return entry.second.state == PeerState::kSilent; };
  if (longest >= kOverdueAfter || std::ranges::any_of(replies, is_silent)) return {};
  if (needs_time) return kOverdueAfter;
  return longest > Duration(0) ? kOverdueAfter - longest : Duration(0);
}

JobReport summarise(const Replies& replies, Inquiry::Context context,
                    const std::optional<Plan>& plan, bool with_mesh) {
  const RankReports reports = reports_in(replies);
  Replies statuses = replies;
  for (const auto& [rank, report] : reports) statuses[rank].body = report.status;
  context.line_of = [&](GlobalRank rank, const ServedName& function) {
    return reports.contains(rank.value()) ? reports.at(rank.value()).line(function) : "";
  };
  const JobStatus job = Inquiry::job_status(statuses, context);

  JobReport report{
      .verdict = verdict_if_stuck(reports, Inquiry::judge(job, context)),
      .stragglers = find_stragglers(reports, [&](int rank) { return role_in(plan, rank); })};
  if (auto failed = verdict_on_failed_gpu(job)) report.verdict = std::move(failed);
  for (const auto& [rank, reply] : replies) {
    report.ranks.push_back(reports.contains(rank) ? rank_that_answered(rank, reports.at(rank))
                                                  : rank_that_did_not(rank, reply.state, job));
  }
  report.stragglers_host = host_of_all_stragglers(report);
  note_idleness(report, reports);
  if (plan) report.slow_stages = slow_stages_in(*plan, reports);
  report.foreign_default_group = std::ranges::any_of(
      reports, [](const auto& each) { return each.second.has_foreign_default_group; });
  if (with_mesh) report.mesh = mesh_of(plan, static_cast<int>(replies.size()));
  return report;
}

JobReport summarise_alone(const RankReport& own, const std::optional<Plan>& plan) {
  return summarise({{0, {PeerState::kAnswers, encode(own)}}}, {describe_plainly}, plan, false);
}

}  // namespace rankmesh::detail
