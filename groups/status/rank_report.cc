#include "rankmesh/groups/status/rank_report.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/comm/runtime/verdict/status_encoding.h"
#include "rankmesh/groups/status/default_group.h"

namespace rankmesh::detail {
namespace {

/// Reading a stack takes time, so of many calls only the oldest few of each function are reported.
std::vector<RankReport::Served> served_by(Server& server) {
  constexpr int kMostOfAFunction = 4;
  std::vector<RankReport::Served> served;
  std::map<std::pair<std::string, std::string>, int> counts;
  for (const auto& [group, function, thread] : server.running_calls()) {
    if (++counts[{group, function}] <= kMostOfAFunction)
      served.push_back({group, function, stack_of_thread(thread)});
  }
  return served;
}

}  // namespace

std::string RankReport::line(const std::pair<std::string, std::string>& function) const {
  const auto running = std::ranges::find_if(
      served, [&](const Served& each) { return std::pair(each.group, each.function) == function; });
  return line_in(running != served.end() ? running->stack : stack);
}

RankReport report_of(Recorder& recorder, Server* server, const StackReader& read_stack,
                     const std::string& host) {
  using namespace std::chrono_literals;
  constexpr Duration kTimeDevicesFor = 2min;
  const Recorder::History history = recorder.history();
  RankReport report{
      .host = host,
      .stack = read_stack(),
      .idleness = idleness_in(history),
      .pace = pace_in(history),
      .served = server != nullptr ? served_by(*server) : std::vector<RankReport::Served>(),
      .has_foreign_default_group = has_foreign_default_group()};
  if (const auto wait = recorder.longest_wait()) {
    report.idleness.idle_ms = 0;
    report.call = wait->name;
    report.call_id = wait->id;
    report.waited_ms = wait->age.count();
    report.usual_ms = wait->usual.count();
  }
  report.status = encode(recorder.status());

  const bool timing_is_new = recorder.time_devices_for(kTimeDevicesFor);
  const auto oldest = std::chrono::duration_cast<std::chrono::microseconds>(
      (Deadline::Clock::now() - kOldestEvidence).time_since_epoch());
  for (const WaitLedger ledger = recorder.ledger();
       const auto& [name, account] : ledger.accounts()) {
    const auto& [group, stats, marks] = account;
    const auto recent = std::ranges::lower_bound(marks, oldest.count(), {}, &Mark::time);
    // These numbers tell groups of the same name apart, because such groups share no member unless
    // the user made them.
    const std::string instance =
        fmt::format("{} {} {} {}", group->ranks[0].value(), group->ranks[group->size() - 1].value(),
                    group->size(), group->incarnation);
    report.groups[name] = {
        stats.calls, stats.bytes, stats.waiting.count(), instance, {recent, marks.end()}};
    report.needs_time |= timing_is_new && !group->device.is_cpu();
  }
  return report;
}

}  // namespace rankmesh::detail
