#include "rankmesh/comm/runtime/wait_ledger.h"

#include <algorithm>
#include <utility>

namespace rankmesh::detail {
namespace {

std::int64_t in_microseconds(std::chrono::nanoseconds time) {
  return std::chrono::duration_cast<std::chrono::microseconds>(time).count();
}

}  // namespace

void WaitLedger::open(const std::shared_ptr<const GroupInfo>& group) {
  accounts_.try_emplace(group->name, Account{group});
}

void WaitLedger::add(const Record& record) {
  const std::chrono::nanoseconds wait = new_wait_in(record);
  waited_ += wait;
  const auto found = accounts_.find(record.group->name);
  if (found == accounts_.end() || found->second.group != record.group) return;
  auto& [group, stats, marks] = found->second;
  ++stats.calls;
  stats.bytes += record.bytes;
  stats.waiting += wait;

  // The time of an untimed call on the device is unknown, so no interval that holds it can be
  // compared.
  if (record.on_device && !record.timed) {
    if (!std::exchange(has_marks_, false)) return;
    for (auto& [name, account] : accounts_) account.marks.clear();
    return;
  }
  if (!ends_together(record.operation()) || group->size() == 1 || !record.has_completed()) return;
  // A new generation has begun.
  if (!marks.empty() && marks.back().sequence >= record.sequence) marks.clear();
  has_marks_ = true;
  if (marks.size() == kMarksOfAGroup) marks.pop_front();
  marks.push_back({record.sequence, in_microseconds(record.ended().time_since_epoch()),
                   in_microseconds(stats.waiting), in_microseconds(waited_)});
}

// A receive may be posted long before it is needed, so a transfer counts only while a thread is
// blocked in it. A collective on the CPU counts from its start, and time in which several overlap
// counts only once.
std::chrono::nanoseconds WaitLedger::new_wait_in(const Record& record) {
  if (record.on_device) return record.device_time();
  if (record.route) return record.blocked_time();
  if (record.is_open() || record.ended() <= counted_until_) return {};
  const auto from = std::max(record.started(), std::exchange(counted_until_, record.ended()));
  return record.ended() - from;
}

}  // namespace rankmesh::detail
