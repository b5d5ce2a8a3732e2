#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rankmesh/topology/partition.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh {

/// Where the ranks run, as far as that is known. For a live job, it all is.
struct Placement {
  /// Each node is a domain of its own.
  static Placement blocks(int world_size, int ranks_per_node);
  /// By rank. A rank that has no domain, or an empty one, has its host for that.
  static Placement from_hosts(const std::vector<std::string>& hosts,
                              std::vector<std::string> domains = {});

  [[nodiscard]] const std::optional<Partition>& parts(Boundary boundary) const {
    return boundary == Boundary::kNode ? nodes : domains;
  }
  /// Whether the domains are known, and are not just the nodes.
  [[nodiscard]] bool has_own_domains() const;
  /// The number that the launcher gave to the process which is `rank`.
  [[nodiscard]] int launcher_rank(GlobalRank rank) const {
    return launcher_ranks ? (*launcher_ranks)[rank.value()].value() : rank.value();
  }
  /// For a job that is only imagined. What is not known is the other boundary, or one part.
  [[nodiscard]] Placement completed(int world_size) const;
  /// The ranks, sorted by their domain and then their node, or the other way round where a host's
  /// GPUs are several domains.
  [[nodiscard]] std::vector<int> ranks_by_location() const;
  /// That of these ranks alone, which are numbered anew in their order.
  [[nodiscard]] Placement among(const Ranks& ranks) const;
  /// With the launcher's ranks numbered anew in this order.
  [[nodiscard]] Placement reordered(const Ranks& order) const;

  std::optional<Partition> nodes;
  std::optional<Partition> domains;
  std::optional<Ranks> launcher_ranks;  ///< by rank, if `placement: pack` has moved any
};

}  // namespace rankmesh
