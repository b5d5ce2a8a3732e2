#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "rankmesh/comm/control/mailbox.h"
#include "rankmesh/comm/trace/analysis.h"

namespace rankmesh::detail {

/// How ranks find out why they wait, through the store.
///
/// Inquiries are numbered. The first rank to claim a number chairs it: it asks every rank for its
/// status, analyses them once, and mails each rank its verdicts. Ranks that time out together share
/// one inquiry, so each costs the store a constant number of operations.
class Inquiry {
 public:
  struct Context {
    GlobalRank self;
    int world_size;
    std::optional<GlobalRank> store_host;
    DescribeRank describe;
    std::function<RankStatus()> own_status;
    std::function<bool(GlobalRank)> has_ended;
    std::function<void()> on_inquiry = [] {};  ///< once this rank has answered one
  };

  /// Listens on `mailbox`, which must stop before this is destroyed.
  Inquiry(const StoreClient& store, Mailbox& mailbox, Context context);

  /// The verdict on this rank's open call with that id. Never throws.
  Verdict investigate(std::int64_t call);
  /// Leaves this rank's status in the store, for inquiries after it has gone.
  void leave_status() const;

 private:
  struct Answer {
    std::int64_t number = 0;
    Deadline fresh_until{Duration::zero()};
    std::set<std::int64_t> calls;
  };

  std::optional<Verdict> take_part(std::int64_t call, const Deadline& deadline);
  void answer(std::int64_t number);
  void chair(std::int64_t number);
  [[nodiscard]] JobStatus collect(std::int64_t number) const;
  void file_status(const std::string& folder, const RankStatus& status) const;
  void read_statuses(const std::string& folder, JobStatus& job) const;
  void take_verdicts(std::string_view letter);

  StoreClient store_;
  Mailbox& mailbox_;
  Context context_;

  std::mutex mutex_;
  std::condition_variable verdicts_came_;
  Answer answered_;
  std::int64_t decided_ = 0;  ///< the number of the inquiry that `verdicts_` are from
  std::map<std::int64_t, Verdict> verdicts_;
};

}  // namespace rankmesh::detail
