#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/topology/tables.h"

namespace rankmesh::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// A letter for each rank.
Placement placed_on(const std::string& hosts, const std::string& domains = "") {
  const auto names = [](const std::string& letters) {
    std::vector<std::string> all;
    for (const char letter : letters) all.emplace_back(1, letter);
    return all;
  };
  return Placement::from_hosts(names(hosts), names(domains));
}

TEST(Placement, HostsInAnyArrangement) {
  const Placement dealt = placed_on("babacb");
  Tables tables = tables_of(Plan(Spec(), dealt));
  EXPECT_EQ(tables["node"], (Table{{0, 2, 5}, {1, 3}, {4}}));
  EXPECT_EQ(tables["cross_node"], (Table{{0, 1, 4}, {2, 3}, {5}}));
  const Partition filled = placed_on("xxyyz").nodes.value();
  EXPECT_TRUE(filled.is_blocks());
  EXPECT_EQ(filled.with_local_rank(1), Ranks({1, 3}));
  EXPECT_THAT([&] { Plan(parse_spec("cluster: {ranks_per_node: 2}"), dealt); },
              Raises<SpecError>("node 0 should hold ranks [0, 1], but it holds [0, 2, 5]"));
  EXPECT_THAT(
      [&] { Plan(parse_spec("{mesh: {tp: 2}, groups: {tp: {within_node: true}}}"), dealt); },
      Raises<SpecError>("must stay within a node"));
}

TEST(Domains, APlanHasThemWhereTheSpecSays) {
  Tables tables = tables_of(plan_of(R"(
    cluster: {ranks_per_node: 2, ranks_per_domain: 4}
    groups: {rack: {split: domain, sizes: [2, auto]}})",
                                    8));
  EXPECT_EQ(tables["domain"], (Table{{0, 1, 2, 3}, {4, 5, 6, 7}}));
  EXPECT_EQ(tables["cross_domain"], (Table{{0, 4}, {1, 5}, {2, 6}, {3, 7}}));
  EXPECT_EQ(tables["rack.1"], (Table{{0, 2}, {1, 3}, {4, 6}, {5, 7}}));
  EXPECT_THAT(plan_of("cluster: {ranks_per_node: 2}", 4).why_unset("domain"),
              HasSubstr("set cluster.ranks_per_domain"));
  EXPECT_THAT([] { plan_of("cluster: {ranks_per_node: 4, ranks_per_domain: 6}"); },
              Raises<SpecError>("not a multiple of ranks_per_node 4"));
}

TEST(Domains, WithinHoldsForBuiltInsAliasesAndLevels) {
  const auto with = [](const std::string& groups) {
    return [=] {
      plan_of("{mesh: {tp: 4, cp: 4, hcp: [2, 2], pp: 9}, groups: {" + groups +
              "}, cluster: {ranks_per_node: 4, ranks_per_domain: 72}}");
    };
  };
  EXPECT_NO_THROW(with("tp: {within: node}, hcp.0: {within: domain}")());
  EXPECT_NO_THROW(with("hcp: {within: node}, hcp.0: {within: domain}, hcp.1: {within_node: no}")());
  EXPECT_THAT(
      with("cp: {within: domain}"),
      Raises<SpecError>("cp must stay within a domain, but the group [64, 68, 72, 76] has "
                        "rank 64 on node 16 in domain 0 and rank 72 on node 18 in domain 1"));
  EXPECT_THAT(with("intra_dp_cp: {within: domain}"), Raises<SpecError>("intra_dp_cp must stay"));
  EXPECT_THAT(with("tp: {within: node, within_node: true}"), Raises<SpecError>("duplicate key"));
  EXPECT_THAT(with("tp: {within: rack}"), Raises<SpecError>("node, domain"));
}

TEST(Domains, TpMayCrossNodesInsideOneUnwarned) {
  const auto warnings = [](int tp) {
    return plan_of("{cluster: {ranks_per_node: 4, ranks_per_domain: 8}, mesh: {tp: " +
                       std::to_string(tp) + "}}",
                   16)
        .warnings();
  };
  EXPECT_THAT(warnings(8), ElementsAre());
  EXPECT_THAT(warnings(16), ElementsAre(HasSubstr("tp crosses domains")));
}

TEST(Domains, ALiveJobsErrorNamesTheGroupTheRanksAndTheHosts) {
  const Spec spec =
      parse_spec("{mesh: {tp: 4}, groups: {tp: {within: domain}}, cluster: {ranks_per_domain: 4}}");
  EXPECT_THAT(
      [&] { Plan(spec, placed_on("aabbccdd", "XXYYXXYY")); },
      Raises<SpecError>("tp must stay within a domain, but the group [0, 1, 2, 3] has rank 0 "
                        "on node 0 (a) in domain 0 (X) and rank 2 on node 1 (b) in domain 1 (Y)"));
  EXPECT_THAT([&] { Plan(spec, placed_on("aabbccdd")); }, Raises<SpecError>("RANKMESH_DOMAIN"));
}

TEST(Domains, PlannedOnesMayShareARealOneButNotSpanTwo) {
  const Spec spec = parse_spec("cluster: {ranks_per_domain: 2}");
  EXPECT_EQ(tables_of(Plan(spec, placed_on("abcdef", "XXYYXX")))["domain"],
            (Table{{0, 1}, {2, 3}, {4, 5}}));
  EXPECT_THAT([&] { Plan(spec, placed_on("abcdef", "XXXYYY")); },
              Raises<SpecError>("ranks_per_domain 2", "rank 3 on node 3 (d)"));
}

TEST(Domains, WithoutAnyTheyAreTheNodesAndTheirNamesAreFree) {
  const Placement hosts = placed_on("aabb");
  EXPECT_EQ(Plan(Spec(), hosts).owner_of("cross_domain"), "cross_node");
  EXPECT_EQ(Plan(parse_spec("groups: {domain: {timeout: 1s}}"), hosts).owner_of("domain"),
            "domain");
  const std::string own = "groups: {domain: {ranks: [[3, 0]]}, half: {split: domain, sizes: [2]}}";
  EXPECT_EQ(tables_of(Plan(parse_spec(own), hosts))["half.0"], (Table{{3, 0}}));
  EXPECT_FALSE(Plan(parse_spec("meshes: {domain: {tp: 2}}"), hosts).has_group("domain"));
  EXPECT_THAT([&] { plan_of(own + "\ncluster: {ranks_per_domain: 2}", 4); },
              Raises<SpecError>("built-in"));
}

}  // namespace
}  // namespace rankmesh::test
