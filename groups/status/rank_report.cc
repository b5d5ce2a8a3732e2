#include "rankmesh/groups/status/rank_report.h"

#include <algorithm>

#include <fmt/format.h>

#include "rankmesh/comm/runtime/verdict/status_encoding.h"

namespace rankmesh::detail {

std::string RankReport::line() const {
  const auto own = std::ranges::find(stack, false, &StackFrame::is_library);
  if (own != stack.end()) return own->text;
  return stack.empty() ? "" : stack.front().text;
}

RankReport report_of(Recorder& recorder, const StackReader& read_stack, const std::string& host) {
  using namespace std::chrono_literals;
  constexpr Duration kTimeDevicesFor = 2min;
  constexpr Duration kOldestMark = 10min;
  RankReport report{.host = host, .stack = read_stack()};
  if (const auto wait = recorder.longest_wait()) {
    report.call = wait->name;
    report.call_id = wait->id;
    report.waited_ms = wait->age.count();
    report.usual_ms = wait->usual.count();
  }
  report.status = encode(recorder.status());

  const bool timing_is_new = recorder.time_devices_for(kTimeDevicesFor);
  const auto oldest = std::chrono::duration_cast<std::chrono::microseconds>(
      (Deadline::Clock::now() - kOldestMark).time_since_epoch());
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
