#pragma once

#include <optional>
#include <set>

#include "rankmesh/groups/bootstrap/join.h"
#include "rankmesh/groups/recovery/paxos_message.h"

namespace rankmesh::detail {

/// Makes sure that every generation has a store. If the store is lost, a surviving rank hosts a
/// new, empty one.
class StoreFailover {
 public:
  /// `joined` and `config` must outlive this object.
  StoreFailover(JoinedJob& joined, const JobConfig& config)
      : joined_(joined), config_(config), assignment_(config.first) {}

  /// Reserves a port at which this process could host a new store, and puts it in `intent`. If the
  /// store belongs to the launcher or the user, it also notes whether that store has stopped
  /// answering.
  void offer(RegroupIntent& intent);
  /// Switches to the store that `assignment` names, and starts that store if this process is to
  /// host it.
  void follow(const RankAssignment& assignment);

 private:
  JoinedJob& joined_;
  const JobConfig& config_;
  RankAssignment assignment_;
  std::optional<Listener> reserved_;
};

/// What a job writes in its launcher's store, so that `rankmesh run` knows which processes the job
/// still needs.
struct RecoveryNotes {
  static RecoveryNotes read(const StoreClient& store);

  bool has_met = false;    ///< Whether the ranks have completed the rendezvous.
  bool has_begun = false;  ///< Whether the job has ever begun to regroup.
  /// The launcher's numbers for the processes that have a rank. Set once the job has recovered.
  std::optional<std::set<int>> rank_holders;
};

}  // namespace rankmesh::detail
