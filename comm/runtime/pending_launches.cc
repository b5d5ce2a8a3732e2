#include "rankmesh/comm/runtime/pending_launches.h"

#include <algorithm>
#include <utility>

#include <c10/core/DeviceGuard.h>

#include "rankmesh/control/failure.h"

namespace rankmesh::detail {
namespace {

void note_unfinished(const std::shared_ptr<Record>& record, bool is_stalled,
                     PendingLaunches::Findings& findings) {
  // A caller that blocks on the work gets to report its timeout first.
  constexpr Duration kHeadStart = std::chrono::milliseconds(200);
  if (!findings.oldest) findings.oldest = record;
  if (record->operation() == Operation::kRecv && !record->awaited) {
    findings.standing_receives.push_back(record);
  } else {
    findings.has_other_calls = true;
  }
  if (is_stalled) findings.stalled.push_back(record);
  const auto due = record->deadline.at();
  if (findings.overdue ? due < findings.overdue->deadline.at()
                       : due + kHeadStart < Deadline::Clock::now())
    findings.overdue = record;
}

}  // namespace

void PendingLaunches::add(Records&& records, std::shared_ptr<DeviceWork> work,
                          std::shared_ptr<void> in_use) {
  if (work->is_captured()) was_captured_ = true;
  for (const auto& record : records) record->add_part();
  ++unfinished_;
  std::vector<std::shared_ptr<void>> spent;
  const std::scoped_lock lock(mutex_);
  added_.emplace_back(std::move(records), std::move(work), std::move(in_use));
  spent.swap(spent_);
}

PendingLaunches::Findings PendingLaunches::sweep() {
  Findings findings;
  std::vector<Entry> over;
  Records launching;
  {
    const std::scoped_lock sweeping(sweeping_);
    {
      const std::scoped_lock lock(mutex_);
      taken_.swap(added_);
      for (const auto* record : launching_) launching.push_back(*record);
    }
    std::ranges::move(taken_, std::back_inserter(entries_));
    taken_.clear();
    // On a thread that has chosen no device, a query would take memory on the first.
    c10::OptionalDeviceGuard on_device;
    if (!entries_.empty()) on_device.reset_device(entries_[0].records[0]->group->device);
    std::vector<Entry> unfinished;
    for (Entry& entry : entries_) {
      const bool is_over = inspect(entry, unfinished.size(), findings);
      if (is_over) finish(entry);
      (is_over ? over : unfinished).push_back(std::move(entry));
    }
    entries_.swap(unfinished);
    unfinished_ -= static_cast<int>(over.size());
  }
  for (const auto& record : launching)
    note_unfinished(record, record->deadline.elapsed() > kStalledAfter, findings);

  for (const Entry& entry : over) {
    if (entry.records[0]->has_completed()) on_finished_(*entry.records[0]);
  }
  std::vector<std::shared_ptr<void>> spent;
  for (Entry& entry : over) {
    if (entry.in_use) spent.push_back(std::move(entry.in_use));
  }
  const std::scoped_lock lock(mutex_);
  std::ranges::move(spent, std::back_inserter(spent_));
  return findings;
}

bool PendingLaunches::inspect(Entry& entry, std::size_t unfinished_ahead, Findings& findings) {
  // A host can run thousands of calls ahead of its GPU, and only the first few can be the cause.
  constexpr std::size_t kMostAtTheHead = 32;
  bool done = true;
  bool reached = true;
  std::optional<std::string> error;
  try {
    done = entry.work->done();
    if (!done) reached = unfinished_ahead < kMostAtTheHead && entry.work->reached();
    error = entry.work->error();
  } catch (const std::exception& of_the_device) {
    error = cause_of(of_the_device);
  }
  if (done && (!error || released_)) return true;

  if (error && !findings.broken) {
    findings.broken = entry.records[0];
    findings.error = *error;
  }
  if (!entry.stalled_at && (reached || unfinished_ahead == 0))
    entry.stalled_at.emplace(kStalledAfter);
  for (const auto& record : entry.records) {
    record->gpu_is_behind = !reached;
    note_unfinished(record, entry.stalled_at && entry.stalled_at->expired(), findings);
  }
  return false;
}

void PendingLaunches::finish(const Entry& entry) {
  const bool failed = failed_;
  const auto time = entry.records[0]->timed && !failed ? entry.work->duration() : std::nullopt;
  for (const auto& record : entry.records) {
    if (time) record->add_device_time(*time);
    record->gpu_is_behind = false;
    record->end_part(failed);
  }
}

void PendingLaunches::free_spent() {
  sweep();
  std::vector<std::shared_ptr<void>> spent;
  const std::scoped_lock lock(mutex_);
  spent.swap(spent_);
}

}  // namespace rankmesh::detail
