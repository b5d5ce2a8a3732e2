#include "rankmesh/cli/pairings.h"

#include <algorithm>
#include <map>
#include <utility>

namespace rankmesh::cli {
namespace {

constexpr int kPartners = 3;
constexpr int kMostRounds = 9;

/// Pairs are scheduled like a round-robin tournament. A team is the ranks of one node, for example,
/// and its ranks are paired with those of the other teams in its tournament.
using Team = std::vector<int>;
using Tournament = std::vector<Team>;

std::vector<Tournament> tournaments_for(const Placement& placement, LinkScope scope) {
  const Partition& nodes = placement.nodes.value();
  const Partition& domains = placement.domains.value();
  std::map<std::pair<int, int>, std::map<int, Team>> found;
  for (const GlobalRank rank : Ranks::range(0, nodes.world_size())) {
    const int node = nodes.of(rank);
    const int domain = domains.of(rank);
    if (scope == LinkScope::kInNode) found[{domain, node}][rank.value()].push_back(rank.value());
    if (scope == LinkScope::kInDomain) found[{domain, 0}][node].push_back(rank.value());
    if (scope == LinkScope::kAcrossDomains) found[{0, 0}][domain].push_back(rank.value());
  }
  std::vector<Tournament> tournaments;
  for (auto& [key, teams] : found) {
    Tournament& tournament = tournaments.emplace_back();
    for (auto& [number, team] : teams) tournament.push_back(std::move(team));
  }
  return tournaments;
}

/// Schedules one round by the circle method. A rank first meets its counterpart in the other team,
/// which shares its rail of the network. It meets other ranks when the two teams meet again.
void pair_up(const Tournament& tournament, int round, Pairing& pairing) {
  const int teams = static_cast<int>(tournament.size());
  const int circle = teams % 2 == 0 ? teams - 1 : teams;
  for (int team = 0; team < circle; ++team) {
    int opponent = (round + (kMostRounds * circle) - team) % circle;
    if (opponent == team) opponent = circle;
    if (opponent < team || opponent == teams) continue;
    const auto [few, many] =
        std::ranges::minmax({tournament[team], tournament[opponent]}, {}, &Team::size);
    const std::size_t shift = round / circle * (few.size() < many.size() ? few.size() : 1);
    for (std::size_t i = 0; i < few.size(); ++i) {
      const int partner = many[(i + shift) % many.size()];
      pairing[few[i]] = partner;
      pairing[partner] = few[i];
    }
  }
}

}  // namespace

std::vector<Pairing> pairings_for(const Placement& placement, LinkScope scope) {
  const std::vector<Tournament> tournaments = tournaments_for(placement, scope);
  const Pairing none(placement.nodes.value().world_size(), kNobody);
  std::vector<Pairing> pairings;
  std::vector<int> partners(none.size());
  for (int round = 0; round < kMostRounds && std::ranges::min(partners) < kPartners; ++round) {
    Pairing pairing = none;
    for (const Tournament& tournament : tournaments) pair_up(tournament, round, pairing);
    if (pairing == none || std::ranges::count(pairings, pairing) > 0) continue;
    for (const int partner : pairing) {
      if (partner != kNobody) ++partners[partner];
    }
    pairings.push_back(std::move(pairing));
  }
  return pairings;
}

double PairTimings::usual_gbps() const {
  std::vector<double> measured = best_gbps;
  std::erase(measured, 0);
  std::ranges::sort(measured);
  return measured.empty() ? 0 : measured[measured.size() / 2];
}

std::vector<bool> PairTimings::suspects() const {
  const double least = slow_below * usual_gbps();
  std::vector<bool> found;
  found.reserve(best_gbps.size());
  for (const double own : best_gbps) found.push_back(own > 0 && own < least);
  return found;
}

std::vector<SlowRanks> blame_slow_ranks(const Placement& placement, LinkScope scope,
                                        const std::vector<Pairing>& pairings,
                                        const PairTimings& timings) {
  const std::vector<double>& best = timings.best_gbps;
  const std::vector<bool> suspects = timings.suspects();
  const double usual = timings.usual_gbps();
  // If all its partners are slow too, the fault may be theirs, unless they share its node.
  const auto is_at_fault = [&](GlobalRank rank) {
    const auto had_sound_partner = [&](const Pairing& pairing) {
      return pairing[rank.value()] != kNobody && !suspects[pairing[rank.value()]];
    };
    return suspects[rank.value()] &&
           (scope == LinkScope::kInNode || std::ranges::any_of(pairings, had_sound_partner));
  };
  const Partition& nodes = placement.nodes.value();
  std::vector<SlowRanks> all_slow;
  for (int node = 0; node < nodes.count(); ++node) {
    SlowRanks whole{node, true, nodes.members(node).to_vector(), scope, 0, usual};
    std::vector<SlowRanks> at_fault;
    bool has_sound_rank = false;
    for (const int rank : whole.ranks) {
      if (is_at_fault(GlobalRank(rank)))
        at_fault.push_back({node, false, {rank}, scope, best[rank], usual});
      has_sound_rank = has_sound_rank || (best[rank] > 0 && !suspects[rank]);
      whole.bandwidth_gbps = std::max(whole.bandwidth_gbps, best[rank]);
    }
    if (!at_fault.empty() && !has_sound_rank) at_fault = {whole};
    std::ranges::move(at_fault, std::back_inserter(all_slow));
  }
  return all_slow;
}

}  // namespace rankmesh::cli
