#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/groups/status/report.h"

namespace rankmesh {

// The names of groups and meshes need no escaping.
std::string to_prometheus(const JobReport& report) {
  using State = JobReport::Rank::State;
  std::string text;
  std::string_view metric;
  const auto begin = [&](const char* name, const char* type, const char* help) {
    text += fmt::format("# HELP rankmesh_{0} {2}\n# TYPE rankmesh_{0} {1}\n", name, type, help);
    metric = name;
  };
  const auto sample = [&](const std::string& labels, auto value) {
    text += fmt::format("rankmesh_{}{} {}\n", metric, labels, value);
  };
  const auto of_rank = [](int rank) { return fmt::format(R"({{rank="{}"}})", rank); };
  const auto for_each_group = [&](const auto& figure) {
    for (const JobReport::Rank& rank : report.ranks) {
      for (const auto& [group, stats] : rank.groups)
        sample(fmt::format(R"({{rank="{}",group="{}"}})", rank.rank, group), figure(stats));
    }
  };

  begin("stuck", "gauge", "Whether the job is stuck.");
  sample("", report.verdict ? 1 : 0);
  begin("stalled", "gauge", "Whether all ranks have made no call for unusually long.");
  sample("", report.stalled ? 1 : 0);
  begin("idle_seconds", "gauge", "The time since any rank was in a call.");
  sample("", report.idle_s);
  begin("foreign_default_group", "gauge", "Whether calls in torch's default group cannot be seen.");
  sample("", report.foreign_default_group ? 1 : 0);
  begin("generation", "gauge", "How many times the job has regrouped or shrunk.");
  sample("", report.generation);
  begin("spares", "gauge", "The spares that are ready to replace a rank.");
  sample("", std::ranges::count(report.spares, State::kWaiting, &JobReport::Spare::state));
  begin("slow_stage_work_share", "gauge", "The share of the time in which a slow stage works.");
  for (const JobReport::SlowStage& each : report.slow_stages)
    sample(fmt::format(R"({{mesh="{}",stage="{}"}})", each.mesh, each.stage), each.work_share);
  begin("rank_up", "gauge", "Whether the rank answers.");
  for (const JobReport::Rank& rank : report.ranks)
    sample(of_rank(rank.rank),
           rank.state == State::kWorking || rank.state == State::kWaiting ? 1 : 0);
  begin("late_seconds", "gauge", "The typical delay that a straggler causes.");
  for (const JobReport::Straggler& each : report.stragglers)
    sample(of_rank(each.rank), each.late_ms / 1000);
  begin("calls_total", "counter", "Calls that the rank has made in the group.");
  for_each_group([](const GroupStats& stats) { return stats.calls; });
  begin("bytes_total", "counter", "Bytes of the tensors in the rank's calls in the group.");
  for_each_group([](const GroupStats& stats) { return stats.bytes; });
  begin("waiting_seconds_total", "counter",
        "Time that the rank has spent waiting in calls in the group.");
  for_each_group(
      [](const GroupStats& stats) { return std::chrono::duration<double>(stats.waiting).count(); });
  return text;
}

}  // namespace rankmesh
