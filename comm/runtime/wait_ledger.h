#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "rankmesh/comm/core/record.h"

namespace rankmesh::detail {

/// A rank's total times, in microseconds, at the end of a collective that all members leave
/// together. Members compare only the differences between two marks, so their clocks need not
/// agree.
struct Mark {
  std::int64_t sequence = 0;
  std::int64_t time = 0;
  std::int64_t waited_here = 0;  ///< The time waited in this group.
  std::int64_t waited = 0;       ///< The time waited in all groups.

  auto fields() { return std::tie(sequence, time, waited_here, waited); }
};

/// Adds up the time that a rank has spent in calls, for each group. Give it the records in the
/// order in which they started.
class WaitLedger {
 public:
  static constexpr std::size_t kMarksOfAGroup = 128;

  struct Account {
    std::shared_ptr<const GroupInfo> group;
    GroupStats stats;
    std::deque<Mark> marks;
  };

  void add(const Record& record);
  /// Returns the time waited in all groups.
  [[nodiscard]] std::chrono::nanoseconds waited() const { return waited_; }
  /// Drops the group's totals. Records of that group which come later are ignored.
  void forget(const std::string& group) { accounts_.erase(group); }
  void open(const std::shared_ptr<const GroupInfo>& group);

  [[nodiscard]] const std::map<std::string, Account>& accounts() const { return accounts_; }

 private:
  std::chrono::nanoseconds new_wait_in(const Record& record);

  std::map<std::string, Account> accounts_;
  bool has_marks_ = false;
  std::chrono::nanoseconds waited_{0};
  Deadline::Clock::time_point counted_until_;
};

}  // namespace rankmesh::detail
