#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "rankmesh/comm/core/record.h"

namespace rankmesh::detail {

/// A rank's totals at the end of a collective that all members leave together. Members compare the
/// differences between two such marks, so their clocks need not agree. In microseconds.
struct Mark {
  std::int64_t sequence = 0;
  std::int64_t time = 0;
  std::int64_t waited_here = 0;  ///< in this group
  std::int64_t waited = 0;       ///< in any

  auto fields() { return std::tie(sequence, time, waited_here, waited); }
};

/// Where a rank's time in calls has gone. It takes the records in the order of their start.
class WaitLedger {
 public:
  static constexpr std::size_t kMarksOfAGroup = 128;

  struct Account {
    std::shared_ptr<const GroupInfo> group;
    GroupStats stats;
    std::deque<Mark> marks;
  };

  void add(const Record& record);
  /// The group's records that come later are passed over.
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
