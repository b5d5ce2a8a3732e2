#pragma once

#include <map>
#include <string>
#include <vector>

#include "rankmesh/comm/ops/messages.h"
#include "rankmesh/reshard/geometry/partition.h"
#include "rankmesh/reshard/geometry/routes.h"
#include "rankmesh/reshard/geometry/sharing.h"
#include "rankmesh/reshard/problems.h"

namespace rankmesh::detail::reshard {

using ops::Messages;

/// A shard without its values. Its box lies within `shape`.
struct Holding {
  std::string name;
  Shape shape;
  at::ScalarType dtype;
  Box box;
  bool padded = false;

  bool operator==(const Holding&) const = default;
};

/// One member's part in planning, as steps that send nothing. Each takes what the members' last
/// step gave: a list holds a message for each member, and a single message goes to all.
///
/// No member sees every target, or works out another's routes. Problems are thrown by the third
/// step and the fourth, on all members alike.
class Planner {
 public:
  /// It refers to its first three arguments. `known` are this member's problems so far.
  Planner(const GroupInfo& group, const std::vector<Holding>& sources,
          const std::vector<Holding>& targets, Problems known = {});

  /// Tells each tensor's *home*, the member that its name hashes to, of the sources here.
  [[nodiscard]] Messages offer() const;
  /// As a home, partitions tensors by who has them.
  [[nodiscard]] std::string lay_out(const Messages& offers);
  /// Finds the sources of the targets here, and says how much it wants from replicas.
  [[nodiscard]] std::string demand(Messages layouts);
  /// Asks each sender for its pieces.
  [[nodiscard]] Messages request(const Messages& demands);
  [[nodiscard]] Routes finish(Messages requests);

 private:
  struct Layout;
  /// Some of this member's shards, and a partition whose owners are their indices.
  struct Own {
    std::vector<int> shards;
    Partition cells;
  };

  void note(const std::string& tensor, const std::string& text);
  [[nodiscard]] Own partition(const std::vector<Holding>& holdings, std::vector<int> shards);
  [[nodiscard]] bool fits(const Holding& target, const Layout& layout, const Partition& cells);
  void fill(const Own& targets, const Layout& layout, const Partition& cells);
  void choose_sender(const Piece& piece, Partition::Owners owners);
  void note_missing(const std::string& name, const std::vector<Layout>& layouts);

  const GroupInfo& group_;
  const std::vector<Holding>& sources_;
  const std::vector<Holding>& targets_;
  Problems problems_;
  std::map<std::string, Own> own_sources_;
  std::multimap<std::string, Own> own_targets_;  // one for each dtype

  std::vector<int> nodes_;  // by member
  // Tensors are numbered in the order of the layouts.
  std::vector<const Own*> sources_by_tensor_;
  std::vector<int> tensor_of_target_;
  std::map<Replicas, Pieces> undecided_;
  Routes routes_;
};

}  // namespace rankmesh::detail::reshard
