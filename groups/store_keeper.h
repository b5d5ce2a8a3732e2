#pragma once

#include <optional>
#include <set>

#include "rankmesh/groups/bootstrap/join.h"
#include "rankmesh/groups/recovery/motion.h"

namespace rankmesh::detail {

/// Sees that every generation has a store. One that is lost is replaced by an empty one.
class StoreKeeper {
 public:
  /// `joined` must outlive this.
  StoreKeeper(JoinedJob& joined, const Charter& charter)
      : joined_(joined), charter_(charter), seating_(charter.first) {}

  /// Says in `wish` whether the store is needed from a rank, and where this one could host it.
  void offer(Wish& wish);
  /// Goes on with the store of that seating.
  void follow(const Seating& seating);

 private:
  JoinedJob& joined_;
  const Charter& charter_;
  Seating seating_;
  std::optional<Listener> reserved_;
};

/// What a job that recovers leaves in its launcher's store.
struct RecoveryNotes {
  static RecoveryNotes read(const StoreClient& store);

  bool has_met = false;
  bool has_begun = false;               ///< to regroup, at some time
  std::optional<std::set<int>> seated;  ///< by the launcher's numbers, once the job has gone on
};

}  // namespace rankmesh::detail
