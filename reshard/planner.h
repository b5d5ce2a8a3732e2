#pragma once

#include <compare>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "rankmesh/comm/ops/messages.h"
#include "rankmesh/reshard/geometry/cell_tree.h"
#include "rankmesh/reshard/geometry/load_balancer.h"
#include "rankmesh/reshard/geometry/routes.h"
#include "rankmesh/reshard/problems.h"

namespace rankmesh::detail::reshard {

using ops::Messages;

/// Describes a shard without its values. `shape` is that of the global tensor, and `box` lies
/// within it.
struct ShardMeta {
  std::string name;
  Shape shape;
  at::ScalarType dtype;
  Box box;
  bool padded = false;

  bool operator==(const ShardMeta&) const = default;
  /// `padded` is left out, because it applies only to targets, which are never registered.
  auto fields() { return std::tie(name, shape, dtype, box); }
};

/// Two of a member's targets, or two of its sources, that have different names but share memory, as
/// tied weights do. Both are given by index, and `part` is a view of the same elements in the
/// memory of `whole`.
struct Tie {
  int part;
  int whole;

  auto operator<=>(const Tie&) const = default;
};

/// A box in which the sources of two names must be equal, because some member's targets of those
/// names are tied.
struct TiedSources {
  std::string name;
  std::string other_name;
  /// The part that the two tensors' shapes have in common.
  Shape shape;
  /// The dtype in which they are compared.
  at::ScalarType dtype;
  Box box;

  auto operator<=>(const TiedSources&) const = default;
  auto fields() { return std::tie(name, other_name, shape, dtype, box); }
};

/// How the targets of all members together use the sources. It is the same on every member.
struct Usage {
  /// The names of the sources that no target names, sorted.
  std::vector<std::string> unused_sources;
  std::set<TiedSources> ties;
};

/// One member's part in planning a reshard, as five steps that must be called in order.
///
/// The steps do not communicate. Each returns messages that the caller must deliver, and takes
/// those that the members' previous step sent to this member. A step that returns a list has one
/// message for each member. A single message goes to all members.
///
/// No member sees every target, or works out another member's routes. If any member has a problem,
/// the third or the fourth step throws the same MismatchError on all of them.
class Planner {
 public:
  /// The first three arguments must outlive the planner. `known` holds the problems that this
  /// member has already found, and `ties` the ties among its targets. `gpu` is equal for the
  /// members of a node that share a GPU, and is empty on a member that has none.
  Planner(const GroupInfo& group, const std::vector<ShardMeta>& sources,
          const std::vector<ShardMeta>& targets, Problems known = {}, std::vector<Tie> ties = {},
          std::string gpu = {});

  /// Step 1. Describes each of this member's sources to its directory (see directory.h).
  [[nodiscard]] Messages register_sources() const;
  /// Step 2. Cuts each tensor whose directory is this member into cells, by who holds them.
  [[nodiscard]] std::string index_sources(const Messages& registrations);
  /// Step 3. Looks up the sources of this member's targets, and says how much it needs from each
  /// set of replicas.
  [[nodiscard]] std::string demand(Messages all_sources);
  /// Step 4. Chooses among the replicas, and asks each sender for its pieces.
  [[nodiscard]] Messages request(const Messages& demands);
  /// Step 5. Finds the requested pieces among this member's sources, and returns its routes.
  [[nodiscard]] Routes finish(Messages requests);
  /// Returns how the sources are used. It is valid after the fourth step.
  [[nodiscard]] const Usage& usage() const { return usage_; }
  /// Returns the other members on this member's GPU. It is valid after the third step.
  [[nodiscard]] const std::set<int>& neighbours() const { return neighbours_; }

 private:
  struct TensorSources;
  /// The indices of this member's shards of one tensor, and a cell tree whose owners are those
  /// indices.
  struct LocalShards {
    std::vector<int> shards;
    CellTree cells;
  };

  void note(const std::string& tensor, const std::string& text);
  [[nodiscard]] LocalShards cut_into_cells(const std::vector<ShardMeta>& metas,
                                           std::vector<int> shards);
  /// Decides which of two tied targets is filled, since that fills both. It prefers one that has a
  /// source, then the larger, and then the one whose name sorts later.
  void choose_among_ties();
  [[nodiscard]] std::set<TiedSources> tied_sources(const std::vector<TensorSources>& all_sources);
  [[nodiscard]] bool are_filled_by_ties(const auto& shards) const;
  [[nodiscard]] bool matches_sources(const ShardMeta& target, const TensorSources& tensor,
                                     const CellTree& cells);
  void fill(const LocalShards& targets, const TensorSources& tensor, const CellTree& cells);
  void choose_sender(const Piece& piece, CellTree::Owners owners);
  void note_missing(const std::string& name, const std::vector<TensorSources>& all_sources);

  const GroupInfo& group_;
  const std::vector<ShardMeta>& sources_;
  const std::vector<ShardMeta>& targets_;
  Problems problems_;
  std::vector<Tie> ties_;
  std::string gpu_;
  /// Maps a tied target to the one that is filled in its place.
  std::map<int, int> filled_by_;
  std::map<std::string, LocalShards> own_sources_;
  /// A name has one entry for each dtype in which this member wants it.
  std::multimap<std::string, LocalShards> own_targets_;

  /// The node of each member.
  std::vector<int> nodes_;
  std::set<int> neighbours_;
  // Tensors are numbered in the order in which the second step's messages list them.
  std::vector<std::string> names_;
  std::vector<const LocalShards*> sources_by_tensor_;
  /// The number of each target's tensor, or -1 if it has no source.
  std::vector<int> tensor_of_target_;
  /// The pieces that several members could send, until the fourth step chooses the senders.
  std::map<Replicas, Pieces> undecided_;
  Routes routes_;
  Usage usage_;
};

}  // namespace rankmesh::detail::reshard
