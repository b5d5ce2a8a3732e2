#pragma once

#include <cstdint>
#include <vector>

#include "rankmesh/topology/placement.h"

/// Finds the ranks that make a job slow. A group is as slow as its slowest member, so a group's
/// speed does not show which member that is. Ranks are therefore also timed in pairs, each with
/// several partners. A rank that is slow with all its partners is at fault.
namespace rankmesh::cli {

/// How far apart the two ranks of a pair are. A pair is compared only with pairs of the same scope.
enum class LinkScope : std::uint8_t { kInNode, kInDomain, kAcrossDomains };

/// One round of measurements. It holds each rank's partner, or kNobody if the rank sits out.
using Pairing = std::vector<int>;
inline constexpr int kNobody = -1;

/// Returns enough rounds to give each rank three partners. The partners are on different nodes or
/// domains, if there are enough of those.
std::vector<Pairing> pairings_for(const Placement& placement, LinkScope scope);

/// The bandwidth that each rank reached with its best partner.
struct PairTimings {
  std::vector<double> best_gbps;  ///< 0 for a rank that had no partner
  double slow_below;              ///< A rank below this fraction of usual_gbps() is a suspect.

  /// Returns the median over the ranks that had a partner.
  [[nodiscard]] double usual_gbps() const;
  /// Returns, for each rank, whether it was slow with every partner.
  [[nodiscard]] std::vector<bool> suspects() const;
};

/// A single slow rank, or all the ranks of a slow node.
struct SlowRanks {
  int node;
  bool is_whole_node;
  std::vector<int> ranks;
  LinkScope scope;
  double bandwidth_gbps;
  double usual_gbps;
};

/// Decides which of the suspects are at fault. If all the ranks of a node are slow, they are
/// reported together.
std::vector<SlowRanks> blame_slow_ranks(const Placement& placement, LinkScope scope,
                                        const std::vector<Pairing>& pairings,
                                        const PairTimings& timings);

}  // namespace rankmesh::cli
