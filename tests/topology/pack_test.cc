#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/topology/tables.h"

namespace rankmesh::test {
namespace {

using Names = std::vector<std::string>;

/// So many ranks on each host, in turn.
Names hosts_of(const std::vector<int>& sizes) {
  Names hosts;
  for (std::size_t host = 0; host < sizes.size(); ++host)
    hosts.insert(hosts.end(), sizes[host], "h" + std::to_string(host));
  return hosts;
}

/// The plan that results checks every `within`.
std::vector<int> packed(Spec spec, const Names& hosts, const Names& domains = {}) {
  spec.cluster.placement = ClusterSpec::Placing::kPack;
  const int world = static_cast<int>(hosts.size());
  const Plan plan(spec, Plan(spec, world).pack(Placement::from_hosts(hosts, domains)));
  return plan.placement().launcher_ranks.value_or(Ranks::range(0, world)).to_vector();
}

TEST(Pack, GathersScatteredRanksAndLeavesAGoodPlacementAlone) {
  const Names dealt = {"a", "b", "a", "b"};
  EXPECT_EQ(packed(parse_spec("{mesh: {tp: 2}, groups: {tp: {within: node}}}"), dealt),
            (std::vector{0, 2, 1, 3}));
  EXPECT_EQ(packed(parse_spec("cluster: {ranks_per_node: 2}"), dealt), (std::vector{0, 2, 1, 3}));
  EXPECT_EQ(packed(parse_spec("{mesh: {tp: 2}, groups: {dp: {within: node}}}"), dealt),
            (std::vector{0, 1, 2, 3}));
  EXPECT_THAT([&] { packed(parse_spec("cluster: {ranks_per_node: 3}"), dealt); },
              Raises<SpecError>("ranks_per_node is 3, but node 0 (a) holds 2"));
}

TEST(Pack, APlanShowsASlowAxisBroughtTogether) {
  const Plan plan = plan_of(R"(
    mesh: {tp: 2, dp: 2, pp: 2}
    groups: {pp: {within: node}}
    cluster: {ranks_per_node: 2, placement: pack})");
  EXPECT_EQ(plan.groups("node"), plan.groups("pp"));
  EXPECT_EQ(plan.placement().launcher_ranks, Ranks({0, 2, 4, 6, 1, 3, 5, 7}));
}

TEST(Pack, SaysWhyNoneCan) {
  const Spec spec = parse_spec("{mesh: {tp: 4}, groups: {tp: {within: node}}}");
  EXPECT_THAT(
      [&] { packed(spec, hosts_of({4, 3, 5})); },
      Raises<SpecError>("tp would need 3 sets of 4 to lie in 1 node of 5, 1 node of 4, 1 node of 3",
                        "room for 2 of the 3", "node 1 (h1) has 3 ranks"));
  const Spec chained =
      parse_spec("{mesh: {tp: 2}, groups: {tp: {within: node}, dp: {within: node}}}");
  EXPECT_THAT([&] { packed(chained, hosts_of({2, 2})); },
              Raises<SpecError>("tp and dp would need", "sets like [0, 1, 2, 3]"));
}

TEST(Pack, TheJobHasTheDomainsThatThePlanShowed) {
  const Spec spec = parse_spec(R"(
    mesh: {tp: 2}
    groups: {dp: {within: domain}, rack: {split: domain, sizes: [2, 2]}, rack.0: {within: node}}
    cluster: {ranks_per_node: 2, ranks_per_domain: 4, placement: pack})");
  const Names dealt = {"a", "b", "c", "d", "a", "b", "c", "d"};
  const Plan planned(spec, 8);
  const Plan live(spec, planned.pack(Placement::from_hosts(dealt, Names(8, "one rack"))));
  EXPECT_EQ(tables_of(live), tables_of(planned));
  EXPECT_EQ(live.describe(GlobalRank(2)), "rank 2 (tp 0, dp 1; launched as 4)");
  EXPECT_THAT([&] { packed(spec, dealt); }, Raises<SpecError>("RANKMESH_DOMAIN"));
  EXPECT_THAT([&] { packed(parse_spec("cluster: {ranks_per_domain: 4}"), dealt); },
              Raises<SpecError>("RANKMESH_DOMAIN"));
  EXPECT_EQ(packed(parse_spec("cluster: {ranks_per_domain: 3}"), {"a", "b", "c", "d"},
                   {"X", "Y", "X", "Y"}),
            (std::vector{0, 2, 1, 3}));
}

TEST(Pack, NodesMayBeThePlannedDomains) {
  const Spec spec =
      parse_spec("{mesh: {tp: 2}, groups: {dp: {within: domain}}, cluster: {ranks_per_domain: 2}}");
  EXPECT_EQ(packed(spec, hosts_of({2, 2})), (std::vector{0, 2, 1, 3}));
}

TEST(Pack, PastItsLimitOnlyAPlanInOrderIsTaken) {
  const auto plan = [](const std::string& group) {
    return plan_of(
        "{mesh: {tp: 2, pp: 2}, cluster: {ranks_per_node: 2, placement: pack}, groups: {" + group +
            ": {within: node}}}",
        kMaxWorldSize);
  };
  EXPECT_FALSE(plan("tp").placement().launcher_ranks);
  EXPECT_THAT([&] { plan("pp"); }, Raises<SpecError>("its limit is 1048576"));
}

Spec sets_within_nodes(const std::vector<int>& sizes) {
  GroupSpec group{.name = "sets", .ranks = Table(), .options = {.within = Boundary::kNode}};
  int first = 0;
  for (const int size : sizes)
    group.ranks->push_back(Ranks::range(std::exchange(first, first + size), size).to_vector());
  return {.groups = {group}};
}

TEST(Pack, SearchesWhereTheLargestFirstFails) {
  EXPECT_NO_THROW(packed(sets_within_nodes({3, 3, 2, 2, 2, 2}), hosts_of({7, 7})));
  EXPECT_THAT([] { packed(sets_within_nodes({5, 5, 3, 3}), hosts_of({9, 7})); },
              Raises<SpecError>("no arrangement of the sets"));
}

TEST(Pack, AHopelessSearchEndsAndSaysSo) {
  std::vector<int> sets = {1, 1};
  for (int size = 2; size <= 120; size += 2) sets.push_back(size);
  std::vector<int> nodes(9, 367);  // Nine odd nodes would need nine odd sets.
  nodes.push_back(std::reduce(sets.begin(), sets.end()) - (9 * 367));
  EXPECT_THAT([&] { packed(sets_within_nodes(sets), hosts_of(nodes)); },
              Raises<SpecError>("`pack` finds no placement"));
}

TEST(Pack, SucceedsExactlyWhereSomePermutationDoes) {
  constexpr int kWorld = 7;
  std::mt19937 random(19);
  const auto labels = [&](int most) {
    std::vector<int> all(kWorld);
    for (int& label : all) label = static_cast<int>(random() % most);
    return all;
  };
  std::map<bool, int> outcomes;
  for (int trial = 0; trial < 300; ++trial) {
    const std::vector<int> inner = labels(4);
    const std::vector<int> outer_of = labels(2);
    std::map<Boundary, Names> sites;
    const bool hosts_hold_domains = trial % 4 == 0;
    for (const int part : inner) {
      sites[hosts_hold_domains ? Boundary::kDomain : Boundary::kNode].push_back(
          std::to_string(part));
      sites[hosts_hold_domains ? Boundary::kNode : Boundary::kDomain].push_back(
          std::to_string(outer_of[part]));
    }
    Spec spec;
    for (const Boundary boundary : kBoundaries) {
      Table lists(12);
      for (int rank = 0; const int label : labels(12)) lists[label].push_back(rank++);
      std::erase(lists, std::vector<int>());
      spec.groups.push_back({.name = std::string("in_") + name_of(boundary),
                             .ranks = lists,
                             .options = {.within = boundary}});
    }
    const auto holds = [&](const std::vector<int>& order) {
      return std::ranges::all_of(spec.groups, [&](const GroupSpec& group) {
        const Names& site = sites[group.options.within.value()];
        return std::ranges::all_of(group.ranks.value(), [&](const std::vector<int>& list) {
          return std::ranges::all_of(
              list, [&](int rank) { return site[order[rank]] == site[order[list[0]]]; });
        });
      });
    };
    std::vector<int> order = Ranks::range(0, kWorld).to_vector();
    while (!holds(order) && std::ranges::next_permutation(order).found) {
    }
    const auto pack = [&] {
      return packed(spec, sites[Boundary::kNode], sites[Boundary::kDomain]);
    };
    ++outcomes[holds(order)];
    if (holds(order)) {
      ASSERT_TRUE(holds(pack())) << trial;
    } else {
      ASSERT_THAT(pack, Raises<SpecError>("`pack` finds no placement")) << trial;
    }
  }
  EXPECT_GT(outcomes[true], 50);
  EXPECT_GT(outcomes[false], 20);
}

TEST(Pack, ALargeScatteredJobDependsOnNothingButWhereItsRanksAre) {
  constexpr int kWorld = 72 * 256;
  std::vector<int> seats = Ranks::range(0, kWorld).to_vector();
  std::ranges::shuffle(seats, std::mt19937(1));
  const auto names = [&](const std::string& prefix, int per_part) {
    Names all;
    for (const int seat : seats) all.push_back(prefix + std::to_string(seat / per_part));
    return all;
  };
  const Spec spec =
      parse_spec("{mesh: {tp: 4, pp: 9}, groups: {tp: {within: node}, pp: {within: domain}}}");
  EXPECT_EQ(packed(spec, names("a", 4), names("b", 72)),
            packed(spec, names("z", 4), names("y", 72)));
}

}  // namespace
}  // namespace rankmesh::test
