#pragma once

#include <cstdint>
#include <vector>

#include "rankmesh/topology/placement.h"

/// A group is as slow as its slowest member, so its speed names nobody. Ranks are therefore also
/// timed in pairs, each with several partners: a rank that is slow with all of them is at fault.
namespace rankmesh::cli {

/// Pairs are compared only with others of the same reach.
enum class LinkScope : std::uint8_t { kInNode, kInDomain, kAcrossDomains };

/// Each rank's partner, or kNobody.
using Pairing = std::vector<int>;
inline constexpr int kNobody = -1;

/// Enough to give each rank three partners, on different nodes or domains as far as there are.
std::vector<Pairing> pairings_for(const Placement& placement, LinkScope scope);

/// How each rank did with its best partner.
struct PairTimings {
  std::vector<double> best_gbps;  ///< 0 for a rank that had none
  double slow_below;              ///< this share of the usual

  /// The median.
  [[nodiscard]] double usual_gbps() const;
  [[nodiscard]] std::vector<bool> suspects() const;
};

/// A rank, or all the ranks of a node.
struct SlowRanks {
  int node;
  bool is_whole_node;
  std::vector<int> ranks;
  LinkScope scope;
  double bandwidth_gbps;
  double usual_gbps;
};

std::vector<SlowRanks> blame_slow_ranks(const Placement& placement, LinkScope scope,
                                        const std::vector<Pairing>& pairings,
                                        const PairTimings& timings);

}  // namespace rankmesh::cli
