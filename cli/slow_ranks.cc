#include "rankmesh/cli/slow_ranks.h"

#include <algorithm>

#include "rankmesh/cli/measure.h"

namespace rankmesh::cli {
namespace {

/// A busy machine slows any rank now and then, so the suspects are timed again, up to a few times.
PairTimings time_pairs(const ProcessGroupCollection& pgs, const std::vector<Pairing>& pairings,
                       std::int64_t bytes) {
  constexpr int kChances = 4;
  const int self = pgs.rank().value();
  // On GPUs, a link at half its width must be reported. On the CPU, the scheduler alone can halve
  // the speed, so the threshold is lower.
  PairTimings timings{std::vector<double>(pgs.world_size()), pgs.device().is_cpu() ? 0.33 : 0.6};
  std::vector<double>& best = timings.best_gbps;
  std::vector<bool> timed(pgs.world_size(), true);
  for (int chance = 0; chance < kChances && std::ranges::count(timed, true) > 0; ++chance) {
    double own = best[self];
    for (const Pairing& pairing : pairings) {
      pgs.world().cpu().barrier();
      const int partner = pairing[self];
      if (partner != kNobody && (timed[self] || timed[partner]))
        own = std::max(own, measure_exchange(pgs.world(), partner, bytes));
    }
    // Only suspects keep their new times. Their partners have the machine almost to themselves, and
    // would raise the median.
    best = pgs.world().cpu().all_gather_object(timed[self] ? own : best[self]);
    timed = timings.suspects();
  }
  return timings;
}

}  // namespace

std::vector<SlowRanks> find_slow_ranks(const ProcessGroupCollection& pgs, std::int64_t bytes) {
  const Placement& placement = pgs.plan().placement();
  std::vector<SlowRanks> all_slow;
  for (const LinkScope scope :
       {LinkScope::kInNode, LinkScope::kInDomain, LinkScope::kAcrossDomains}) {
    const std::vector<Pairing> pairings = pairings_for(placement, scope);
    if (pairings.empty()) continue;
    std::ranges::move(
        blame_slow_ranks(placement, scope, pairings, time_pairs(pgs, pairings, bytes)),
        std::back_inserter(all_slow));
  }
  return all_slow;
}

}  // namespace rankmesh::cli
