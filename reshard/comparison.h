#pragma once

#include <string>
#include <vector>

#include "rankmesh/comm/core/task.h"
#include "rankmesh/reshard/checksum.h"
#include "rankmesh/reshard/inputs.h"

namespace rankmesh::detail::reshard {

/// A box of one of this member's shards. Wherever it overlaps another replica with the same `key`,
/// on any member, the two should hold the same values.
struct Replica {
  std::string key;
  int shard;
  /// The name is used only in messages. The shard's values are cast to the dtype before they are
  /// compared.
  ShardMeta meta;
};

/// A box in which the replicas of one key do not all hold the same values.
struct Difference {
  struct Holder {
    int member;
    std::string name;
    Checksum checksum;
  };

  Box box;
  /// The replicas that cover the box, in the order of the members.
  std::vector<Holder> holders;
};

/// The members whose replicas differ from the most common value.
struct Outliers {
  /// The members that hold a value which is less common than another.
  std::vector<int> outvoted;
  /// The members that hold one of several values which are tied for most common.
  std::vector<int> undecided;

  [[nodiscard]] std::string describe(const GroupInfo& group) const;
};

Outliers outliers_of(const Difference& difference);

/// Compares replicas across a group by checksum. Every member must construct it, call
/// compute_checksums() and then call differences().
///
/// Each key has a directory among the members (see directory.h). The directory cuts the tensor into
/// cells, within each of which the holders are the same, and asks for the checksums of the cells
/// that have several holders. So values that exist only once are never read, and replicas need not
/// be sharded alike.
class Comparison {
 public:
  /// Registers the replicas with their directories, and learns which checksums they want.
  Comparison(PrimitiveRunner& runner, std::vector<Replica> replicas);
  /// Computes those checksums, without communicating. If shards are on a GPU, call it on the thread
  /// whose current stream has written them.
  void compute_checksums(const ShardList& shards);
  /// Sends the checksums to the directories, and returns the differences for the keys whose
  /// directory is this member.
  [[nodiscard]] std::vector<Difference> differences(PrimitiveRunner& runner) const;

  /// Returns why some of the keys whose directory is this member could not be compared.
  [[nodiscard]] const Problems& problems() const { return problems_; }

 private:
  /// A cell of one of this member's replicas, whose checksum a directory has asked for.
  struct RequestedCell {
    int directory;
    int replica;
    Box box;
  };

  [[nodiscard]] Messages ask_for_cells(const GroupInfo& group, const Messages& registrations);

  std::vector<Replica> replicas_;
  std::vector<RequestedCell> requested_;
  /// One checksum for each entry of `requested_`.
  std::vector<Checksum> checksums_;
  /// The cells that this member has asked for as a directory, in the order of its requests. Their
  /// checksums are not set.
  std::vector<Difference> cells_;
  Problems problems_;
};

}  // namespace rankmesh::detail::reshard
