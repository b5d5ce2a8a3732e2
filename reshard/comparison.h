#pragma once

#include <string>
#include <vector>

#include "rankmesh/comm/core/task.h"
#include "rankmesh/reshard/checksum.h"
#include "rankmesh/reshard/inputs.h"

namespace rankmesh::detail::reshard {

/// A box of one of this member's shards. It should hold the same values as every other replica of
/// its `subject`, on any member, wherever the two overlap.
struct Replica {
  std::string key;
  int shard;
  /// The name is for messages, and the shard's values are cast to the dtype.
  ShardMeta meta;
};

/// A box in which the replicas of a subject do not all hold the same values.
struct Difference {
  struct Holder {
    int member;
    std::string name;
    Checksum checksum;
  };

  Box box;
  std::vector<Holder> holders;  ///< in the order of the members
};

/// The members whose replicas are not like the others.
struct Outliers {
  std::vector<int> outvoted;   ///< more members hold another value
  std::vector<int> undecided;  ///< as many hold another value, and no more hold any

  [[nodiscard]] std::string describe(const GroupInfo& group) const;
};

Outliers outliers_of(const Difference& difference);

/// Compares replicas by checksum. Every member takes the three steps below, in order.
///
/// Each subject has a home among the members. It cuts the subject into cells that have the same
/// holders throughout, and asks for the checksums of those that have several. So values that exist
/// only once are never read, and replicas need not be cut alike.
class Comparison {
 public:
  Comparison(PrimitiveRunner& runner, std::vector<Replica> replicas);
  /// Sends nothing. With shards on a GPU, call it on the thread whose stream has written them.
  void compute_checksums(const ShardList& shards);
  /// Of the subjects whose home this member is.
  [[nodiscard]] std::vector<Difference> differences(PrimitiveRunner& runner) const;

  /// Why some of those subjects could not be compared.
  [[nodiscard]] const Problems& problems() const { return problems_; }

 private:
  /// A cell of one of this member's replicas.
  struct RequestedCell {
    int directory;
    int replica;
    Box box;
  };

  [[nodiscard]] Messages ask_for_cells(const GroupInfo& group, const Messages& registrations);

  std::vector<Replica> replicas_;
  std::vector<RequestedCell> requested_;
  std::vector<Checksum> checksums_;  // of asked_
  // As a home: the cells that it has asked for, in that order. Their checksums are not set.
  std::vector<Difference> cells_;
  Problems problems_;
};

}  // namespace rankmesh::detail::reshard
