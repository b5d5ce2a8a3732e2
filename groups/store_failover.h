#pragma once

#include <optional>
#include <set>

#include "rankmesh/groups/bootstrap/join.h"
#include "rankmesh/groups/recovery/paxos_message.h"

namespace rankmesh::detail {

/// Sees that every generation has a store. One that is lost is replaced by an empty one.
class StoreFailover {
 public:
  /// `joined` must outlive this.
  StoreFailover(JoinedJob& joined, const JobConfig& config)
      : joined_(joined), config_(config), assignment_(config.first) {}

  /// Says in `intent` whether the store is needed from a rank, and where this one could host it.
  void offer(RegroupIntent& intent);
  /// Goes on with the store of that seating.
  void follow(const RankAssignment& assignment);

 private:
  JoinedJob& joined_;
  const JobConfig& config_;
  RankAssignment assignment_;
  std::optional<Listener> reserved_;
};

/// What a job that recovers leaves in its launcher's store.
struct RecoveryNotes {
  static RecoveryNotes read(const StoreClient& store);

  bool has_met = false;
  bool has_begun = false;  ///< to regroup, at some time
  std::optional<std::set<int>>
      rank_holders;  ///< by the launcher's numbers, once the job has gone on
};

}  // namespace rankmesh::detail
