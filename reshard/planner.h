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

/// A shard without its values. Its box lies within `shape`.
struct ShardMeta {
  std::string name;
  Shape shape;
  at::ScalarType dtype;
  Box box;
  bool padded = false;

  bool operator==(const ShardMeta&) const = default;
  auto fields() { return std::tie(name, shape, dtype, box); }
};

/// Two of a member's targets, or two of its sources, by their indices. They have different names,
/// and `part` is a view of the same elements in `whole`'s memory.
struct Tie {
  int part;
  int whole;

  auto operator<=>(const Tie&) const = default;
};

/// A box in which the sources of two names must be equal, since some member's targets are tied.
struct TiedSources {
  std::string name;
  std::string other_name;
  Shape shape;           ///< what the two tensors' shapes have in common
  at::ScalarType dtype;  ///< in which they are compared
  Box box;

  auto operator<=>(const TiedSources&) const = default;
  auto fields() { return std::tie(name, other_name, shape, dtype, box); }
};

/// What the targets of all members together make of the sources. Every member knows it.
struct Usage {
  std::vector<std::string> unused_sources;  ///< sorted
  std::set<TiedSources> ties;
};

/// One member's part in planning, as steps that send nothing. Each takes what the members' last
/// step gave: a list holds a message for each member, and a single message goes to all.
///
/// No member sees every target, or works out another's routes. Problems are thrown by the third
/// step and the fourth, on all members alike.
class Planner {
 public:
  /// It refers to its first three arguments. `known` are this member's problems so far.
  Planner(const GroupInfo& group, const std::vector<ShardMeta>& sources,
          const std::vector<ShardMeta>& targets, Problems known = {}, std::vector<Tie> ties = {});

  /// Tells each tensor's *home*, the member that its name hashes to, of the sources here.
  [[nodiscard]] Messages register_sources() const;
  /// As a home, partitions tensors by who has them.
  [[nodiscard]] std::string index_sources(const Messages& registrations);
  /// Finds the sources of the targets here, and says how much it wants from replicas.
  [[nodiscard]] std::string demand(Messages all_sources);
  /// Asks each sender for its pieces.
  [[nodiscard]] Messages request(const Messages& demands);
  [[nodiscard]] Routes finish(Messages requests);
  /// It is known after the fourth step.
  [[nodiscard]] const Usage& usage() const { return usage_; }

 private:
  struct TensorSources;
  /// Some of this member's shards, and a partition whose owners are their indices.
  struct LocalShards {
    std::vector<int> shards;
    CellTree cells;
  };

  void note(const std::string& tensor, const std::string& text);
  [[nodiscard]] LocalShards cut_into_cells(const std::vector<ShardMeta>& metas,
                                           std::vector<int> shards);
  /// A target that is tied to a larger one, or to an equal one of a later name, is left to that.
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
  std::map<int, int> filled_by_;  // from a target to the one that is filled in its place
  std::map<std::string, LocalShards> own_sources_;
  std::multimap<std::string, LocalShards> own_targets_;  // one for each dtype

  std::vector<int> nodes_;  // by member
  // Tensors are numbered in the order of the layouts.
  std::vector<std::string> names_;
  std::vector<const LocalShards*> sources_by_tensor_;
  std::vector<int> tensor_of_target_;  // -1 if it has no source
  std::map<Replicas, Pieces> undecided_;
  Routes routes_;
  Usage usage_;
};

}  // namespace rankmesh::detail::reshard
