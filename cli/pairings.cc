#include "rankmesh/cli/pairings.h"

#include <algorithm>
#include <map>
#include <utility>

namespace rankmesh::cli {
namespace {

constexpr int kPartners = 3;
constexpr int kMostRounds = 9;

/// The ranks of a node, say. The teams of one league play each other.
using Team = std::vector<int>;
using League = std::vector<Team>;

std::vector<League> leagues_for(const Placement& placement, Reach reach) {
  const Partition& nodes = placement.nodes.value();
  const Partition& domains = placement.domains.value();
  std::map<std::pair<int, int>, std::map<int, Team>> found;
  for (const GlobalRank rank : Ranks::range(0, nodes.world_size())) {
    const int node = nodes.of(rank);
    const int domain = domains.of(rank);
    (reach == Reach::kInNode     ? found[{domain, node}][rank.value()]
     : reach == Reach::kInDomain ? found[{domain, 0}][node]
                                 : found[{0, 0}][domain])
        .push_back(rank.value());
  }
  std::vector<League> leagues;
  for (auto& [key, teams] : found) {
    League& league = leagues.emplace_back();
    for (auto& [number, team] : teams) league.push_back(std::move(team));
  }
  return leagues;
}

/// A round robin by the circle method. Ranks face their counterparts, which share a rail of the
/// network, and other ranks once the teams meet again.
void pair_up(const League& league, int round, Pairing& pairing) {
  const int teams = static_cast<int>(league.size());
  const int circle = teams % 2 == 0 ? teams - 1 : teams;
  for (int team = 0; team < circle; ++team) {
    int opponent = (round + (kMostRounds * circle) - team) % circle;
    if (opponent == team) opponent = circle;
    if (opponent < team || opponent == teams) continue;
    const auto [few, many] = std::ranges::minmax({league[team], league[opponent]}, {}, &Team::size);
    const std::size_t shift = round / circle * (few.size() < many.size() ? few.size() : 1);
    for (std::size_t i = 0; i < few.size(); ++i) {
      const int partner = many[(i + shift) % many.size()];
      pairing[few[i]] = partner;
      pairing[partner] = few[i];
    }
  }
}

}  // namespace

std::vector<Pairing> pairings_for(const Placement& placement, Reach reach) {
  const std::vector<League> leagues = leagues_for(placement, reach);
  const Pairing none(placement.nodes.value().world_size(), kNobody);
  std::vector<Pairing> pairings;
  std::vector<int> partners(none.size());
  for (int round = 0; round < kMostRounds && std::ranges::min(partners) < kPartners; ++round) {
    Pairing pairing = none;
    for (const League& league : leagues) pair_up(league, round, pairing);
    if (pairing == none || std::ranges::count(pairings, pairing) > 0) continue;
    for (const int partner : pairing) {
      if (partner != kNobody) ++partners[partner];
    }
    pairings.push_back(std::move(pairing));
  }
  return pairings;
}

double Standings::usual_gbps() const {
  std::vector<double> measured = best_gbps;
  std::erase(measured, 0);
  std::ranges::sort(measured);
  return measured.empty() ? 0 : measured[measured.size() / 2];
}

std::vector<bool> Standings::suspects() const {
  const double least = slow_below * usual_gbps();
  std::vector<bool> found;
  found.reserve(best_gbps.size());
  for (const double own : best_gbps) found.push_back(own > 0 && own < least);
  return found;
}

std::vector<Culprit> find_culprits(const Placement& placement, Reach reach,
                                   const std::vector<Pairing>& pairings,
                                   const Standings& standings) {
  const std::vector<double>& best = standings.best_gbps;
  const std::vector<bool> suspects = standings.suspects();
  const double usual = standings.usual_gbps();
  // If all its partners are slow too, the fault may be theirs, unless they share its node.
  const auto is_guilty = [&](GlobalRank rank) {
    const auto had_sound_partner = [&](const Pairing& pairing) {
      return pairing[rank.value()] != kNobody && !suspects[pairing[rank.value()]];
    };
    return suspects[rank.value()] &&
           (reach == Reach::kInNode || std::ranges::any_of(pairings, had_sound_partner));
  };
  const Partition& nodes = placement.nodes.value();
  std::vector<Culprit> culprits;
  for (int node = 0; node < nodes.count(); ++node) {
    Culprit whole{node, true, nodes.members(node).to_vector(), reach, 0, usual};
    std::vector<Culprit> guilty;
    bool has_sound_rank = false;
    for (const int rank : whole.ranks) {
      if (is_guilty(GlobalRank(rank)))
        guilty.push_back({node, false, {rank}, reach, best[rank], usual});
      has_sound_rank = has_sound_rank || (best[rank] > 0 && !suspects[rank]);
      whole.bandwidth_gbps = std::max(whole.bandwidth_gbps, best[rank]);
    }
    if (!guilty.empty() && !has_sound_rank) guilty = {whole};
    std::ranges::move(guilty, std::back_inserter(culprits));
  }
  return culprits;
}

}  // namespace rankmesh::cli
