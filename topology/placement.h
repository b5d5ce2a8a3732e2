#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/partition.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh {

/// Says on which node and in which domain each rank runs. In a plan for a job that has not started,
/// either may be unknown. In a running job, both are known.
struct Placement {
  /// Fills nodes with `ranks_per_node` consecutive ranks each, and makes each node its own domain.
  static Placement blocks(int world_size, int ranks_per_node);
  /// Builds a placement from each rank's host name and domain name. If a rank's domain is missing
  /// or empty, its host counts as its domain.
  static Placement from_hosts(const std::vector<std::string>& hosts,
                              std::vector<std::string> domains = {});

  /// Returns `nodes` or `domains`.
  [[nodiscard]] const std::optional<Partition>& parts(Boundary boundary) const {
    return boundary == Boundary::kNode ? nodes : domains;
  }
  /// Returns whether the domains are known and differ from the nodes.
  [[nodiscard]] bool has_own_domains() const;
  /// Returns the number that the launcher gave to the process that is now `rank`.
  [[nodiscard]] int launcher_rank(GlobalRank rank) const {
    return launcher_ranks ? (*launcher_ranks)[rank.value()].value() : rank.value();
  }
  /// Fills in what is unknown, for a job that is only simulated. If just one of the nodes and the
  /// domains is known, it serves as both. If neither is, all ranks share one node.
  [[nodiscard]] Placement completed(int world_size) const;
  /// Returns the ranks sorted by domain and then by node. If a host's GPUs form several domains,
  /// they are sorted by node first.
  [[nodiscard]] std::vector<int> ranks_by_location() const;
  /// Returns the placement of `ranks` alone, which are renumbered from 0 in the order given.
  [[nodiscard]] Placement among(const Ranks& ranks) const;
  /// Returns the placement in which rank i is the launcher's rank `order[i]`.
  [[nodiscard]] Placement reordered(const Ranks& order) const;

  std::optional<Partition> nodes;
  std::optional<Partition> domains;
  /// The launcher's number for each rank. It is set only if some rank has been renumbered, as
  /// `placement: pack` may do.
  std::optional<Ranks> launcher_ranks;
};

}  // namespace rankmesh
