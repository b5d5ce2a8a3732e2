#include "rankmesh/comm/runtime/device_agreement.h"

#include <future>
#include <vector>

#include "rankmesh/control/failure.h"

namespace rankmesh::detail {
namespace {

using Outcome = CallComparer::Outcome;

/// How often a thread that waits for a round looks at whether its group has failed.
constexpr Duration kTimeBetweenLooks(10);

std::future<Outcome> request_round(Channels& group, CallLog& log) {
  const auto promise = std::make_shared<std::promise<Outcome>>();
  std::future<Outcome> outcome = promise->get_future();
  group.job().comparer->request(log,
                                [promise](const Outcome& found) { promise->set_value(found); });
  return outcome;
}

void request_round_unless_busy(Channels& group, CallLog& log) {
  if (!group.job().comparer->is_busy_with(log)) request_round(group, log);
}

bool has_ended(const std::future<Outcome>& round) {
  return round.wait_for(kTimeBetweenLooks) == std::future_status::ready;
}

struct AwaitedRound {
  std::shared_ptr<Channels> group;
  std::optional<Route> route;
  std::shared_ptr<CallLog> log;
  std::int64_t finished;
  std::future<Outcome> outcome;
};

/// A round takes long only if a member is frozen. It is then recorded like a call, so that it gets
/// a verdict.
bool wait_for_round(const AwaitedRound& round, const Channels& caller) {
  if (has_ended(round.outcome)) return true;
  Channels& group = *round.group;
  const Call call{.operation = Operation::kCompareCalls, .route = round.route, .on_device = true};
  const auto record =
      std::make_shared<Record>(group.shared_group(), call, Deadline(caller.timeout()), false);
  group.job().recorder->add(record);
  const auto waiting = record->waiting();
  bool ended = false;
  while (!ended && !caller.failed() && !group.failed()) {
    ended = has_ended(round.outcome);
    if (!ended && record->deadline.expired()) group.fail(*record, timeout_error(record->deadline));
  }
  record->close(/*failed=*/!ended);
  return ended;
}

}  // namespace

void compare_overdue_calls(Channels& group) {
  for (const auto& [sequence, log] : group.call_logs()) {
    if (log->is_overdue()) request_round_unless_busy(group, *log);
  }
}

void start_comparing_device_calls(Channels& caller) {
  const CallComparer& comparer = *caller.job().comparer;
  if (comparer.calls_logged == comparer.calls_covered) return;
  for (const auto& group : caller.generation().watch->groups()) {
    for (const auto& [sequence, log] : group->call_logs()) {
      if (log->needs_round()) request_round_unless_busy(*group, *log);
    }
  }
}

void compare_device_calls(Channels& caller) {
  CallComparer& comparer = *caller.job().comparer;
  const std::int64_t logged = comparer.calls_logged;
  if (logged == comparer.calls_covered || caller.failed()) return;

  std::vector<AwaitedRound> rounds;
  for (const auto& group : caller.generation().watch->groups()) {
    for (const auto& [sequence, log] : group->call_logs()) {
      if (!log->needs_round()) continue;
      group->work().sweep();
      const std::int64_t finished = log->finished();
      rounds.emplace_back(group, sequence.route, log, finished, request_round(*group, *log));
    }
  }
  bool are_all_covered = true;
  for (const AwaitedRound& round : rounds) {
    if (wait_for_round(round, caller)) round.log->note_round_after(round.finished);
    are_all_covered = are_all_covered && !round.log->needs_round();
  }
  if (are_all_covered) comparer.calls_covered = logged;
}

void finish_comparing_device_calls(Channels& group, const Deadline& deadline) {
  const auto gives_up = [&] { return group.failed() || deadline.expired(); };
  for (const auto& [sequence, log] : group.call_logs()) {
    while (log->has_open_calls() && !group.failed()) {
      std::future<Outcome> round = request_round(group, *log);
      while (!has_ended(round)) {
        if (gives_up()) return;
      }
      if (round.get().has_lost_member || gives_up()) break;
      if (log->has_open_calls()) deadline.pause();
    }
  }
}

}  // namespace rankmesh::detail
