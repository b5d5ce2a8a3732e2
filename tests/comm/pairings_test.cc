#include "rankmesh/cli/pairings.h"

#include <algorithm>
#include <set>

#include "rankmesh/tests/support/matchers.h"

namespace rankmesh::test {
namespace {

using cli::LinkScope;
using Named = std::vector<std::vector<int>>;

Placement hosts_by_letter(const std::string& hosts, const std::string& domains = "") {
  const auto names = [](const std::string& letters) {
    std::vector<std::string> all;
    for (const char letter : letters) all.emplace_back(1, letter);
    return all;
  };
  return Placement::from_hosts(names(hosts), names(domains));
}

/// Returns the ranks that are reported as slow, if every pair that includes one of the `slow` ranks
/// has half the bandwidth.
Named named_among(const Placement& placement, LinkScope scope, const std::set<int>& slow) {
  const std::vector<cli::Pairing> pairings = cli::pairings_for(placement, scope);
  std::vector<double> best(placement.nodes.value().world_size());
  for (const cli::Pairing& pairing : pairings) {
    for (int rank = 0; rank < std::ssize(pairing); ++rank) {
      if (pairing[rank] == cli::kNobody) continue;
      EXPECT_EQ(pairing[pairing[rank]], rank);
      best[rank] =
          std::max(best[rank], slow.contains(rank) || slow.contains(pairing[rank]) ? 1.0 : 2.0);
    }
  }
  Named named;
  for (const cli::SlowRanks& slow : cli::blame_slow_ranks(placement, scope, pairings, {best, 0.6}))
    named.push_back(slow.ranks);
  return named;
}

TEST(Pairings, AnyOneSlowRankOrNodeIsNamedAlone) {
  for (const std::string hosts :
       {"aabbcc", "aabbccdd", "aaabbbcccdddeee", "aaaabbbbcc", "abcabc"}) {
    const Placement placement = hosts_by_letter(hosts);
    EXPECT_EQ(named_among(placement, LinkScope::kAcrossDomains, {}), Named());
    for (int rank = 0; rank < std::ssize(hosts); ++rank)
      EXPECT_EQ(named_among(placement, LinkScope::kAcrossDomains, {rank}), Named{{rank}}) << hosts;
    for (int node = 0; node < placement.nodes.value().count(); ++node) {
      const std::vector<int> ranks = placement.nodes.value().members(node).to_vector();
      EXPECT_EQ(named_among(placement, LinkScope::kAcrossDomains, {ranks.begin(), ranks.end()}),
                Named{ranks})
          << hosts;
    }
  }
}

TEST(Pairings, OfTwoNodesWithASlowLinkNeitherIsBlamed) {
  EXPECT_EQ(named_among(hosts_by_letter("aabb"), LinkScope::kAcrossDomains, {2, 3}), Named());
}

TEST(Pairings, EachScopeHasItsOwnPartners) {
  const Placement racks = hosts_by_letter("aabbccddeeff", "XXXXXXYYYYYY");
  for (const LinkScope scope :
       {LinkScope::kInNode, LinkScope::kInDomain, LinkScope::kAcrossDomains}) {
    const int partner = cli::pairings_for(racks, scope).back()[2];
    EXPECT_EQ(partner / 2 == 1, scope == LinkScope::kInNode);
    EXPECT_EQ(partner >= 6, scope == LinkScope::kAcrossDomains);
  }
  EXPECT_EQ(named_among(racks, LinkScope::kInDomain, {8, 9}), (Named{{8, 9}}));
  EXPECT_EQ(named_among(racks, LinkScope::kInNode, {4}), (Named{{4, 5}}));
}

}  // namespace
}  // namespace rankmesh::test
