#include <algorithm>
#include <random>
#include <set>

#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/topology/tables.h"

namespace rankmesh::test {
namespace {

/// Valid specs, drawn until there are enough, with every axis in every position.
std::vector<Plan> random_plans(unsigned seed) {
  std::mt19937 random(seed);
  const auto upto = [&](int most) { return 1 + static_cast<int>(random() % most); };
  std::vector<Plan> plans;
  while (plans.size() < 120) {
    const std::vector<int> hcp = {upto(2), upto(3)};
    Spec spec{.mesh = {.tp = upto(3),
                       .cp = hcp[0] * hcp[1],
                       .pp = upto(3),
                       .dp = upto(4),
                       .optimizer_instances = upto(3),
                       .hcp = hcp,
                       .order = {"tp", "cp", "ep", "dp", "pp"}},
              .groups = {{.name = "own", .split = "dp_cp", .sizes = {upto(3), std::nullopt}}},
              .cluster = {.ranks_per_node = upto(12)}};
    if (upto(2) == 1) std::tie(spec.mesh.ep, spec.mesh.etp) = std::pair(upto(3), upto(3));
    if (upto(3) == 1) std::tie(spec.mesh.gtp, spec.mesh.egtp) = std::pair(upto(2), upto(2));
    if (upto(3) == 1) spec.mesh.expert_optimizer_instances = upto(2);
    spec.mesh.dynamic_cp = upto(4) == 1;
    std::ranges::shuffle(spec.mesh.order, random);
    try {
      plans.emplace_back(spec);
    } catch (const SpecError&) {
      continue;
    }
  }
  return plans;
}

TEST(Properties, GroupsPartitionTheRanksAndBothViewsAgree) {
  for (const Plan& plan : random_plans(1)) {
    for (const auto& [name, table] : tables_of(plan)) {
      SCOPED_TRACE(name + " of " + testing::PrintToString(plan.settings()));
      std::map<int, std::vector<int>> group_of;
      for (const std::vector<int>& members : table) {
        ASSERT_TRUE(std::ranges::is_sorted(members));
        for (const int rank : members) ASSERT_TRUE(group_of.emplace(rank, members).second);
      }
      if (!name.ends_with("embd") && !table.empty()) {
        ASSERT_EQ(group_of.size(), plan.world_size());
      }
      ASSERT_EQ(plan.summary(name).count, table.size());
      for (const GlobalRank rank : Ranks::range(0, plan.world_size())) {
        const Ranks own = plan.group_of(name, rank).value_or(Ranks());
        const std::vector<int>& expected = group_of[rank.value()];
        ASSERT_EQ(own.to_vector(), expected);
        for (const int other : {-1, 0, rank.value(), rank.value() + 1, plan.world_size()}) {
          const auto found = std::ranges::find(expected, other);
          ASSERT_EQ(own.index_of(GlobalRank(other)).value_or(own.size()), found - expected.begin());
        }
      }
    }
  }
}

TEST(Properties, CoordinatesRoundTripAndAreRanksWithinTheGroups) {
  for (const Plan& plan : random_plans(2)) {
    const Mesh& mesh = plan.mesh();
    for (const GlobalRank rank : Ranks::range(0, plan.world_size())) {
      const auto in = [&](const char* name) {
        return plan.group_of(name, rank)->index_of(rank).value();
      };
      const int dp = in(mesh.sizes().gtp > 1 ? "dp_gtp_remat" : "dp");
      const int edp = in(mesh.sizes().egtp > 1 ? "expt_dp_gtp_remat" : "expt_dp");
      const Coordinates at = mesh.coordinates(rank);
      ASSERT_EQ(at, (Coordinates{in("tp"), in("cp"), dp, in("pp")}));
      ASSERT_EQ(mesh.expert_coordinates(rank),
                (ExpertCoordinates{in("expt_tp"), in("ep"), edp, at.pp}));
      ASSERT_EQ(mesh.rank_at(at), rank);
      ASSERT_EQ(mesh.rank_at_expert(mesh.expert_coordinates(rank)), rank);
      const Ranks pipeline = plan.group_of("pp", rank).value();
      ASSERT_EQ(mesh.next_stage(rank), pipeline[(at.pp + 1) % pipeline.size()]);
      ASSERT_EQ(mesh.prev_stage(mesh.next_stage(rank)), rank);
      ASSERT_EQ(mesh.is_first_stage(rank), rank == pipeline[0]);
      ASSERT_EQ(mesh.is_last_stage(rank), rank == pipeline[pipeline.size() - 1]);
    }
  }
}

TEST(Properties, WithinNodeAgreesWithLookingAtEveryGroup) {
  std::set<bool> verdicts;
  for (const Plan& plan : random_plans(3)) {
    const int per_node = plan.spec().cluster.ranks_per_node.value();
    for (const auto& [name, table] : tables_of(plan)) {
      const bool fits = std::ranges::all_of(table, [&](const auto& members) {
        return members.front() / per_node == members.back() / per_node;
      });
      Spec spec = plan.spec();
      spec.groups.push_back({.name = plan.owner_of(name), .options = {.within_node = true}});
      const auto refused = Raises<SpecError>("must stay within a node");
      ASSERT_EQ(testing::Value([&] { Plan{spec}; }, refused), !fits)
          << name << testing::PrintToString(plan.settings());
      verdicts.insert(fits);
    }
  }
  EXPECT_EQ(verdicts.size(), 2);
}

TEST(Mesh, WeightShardsComeOutOfDp) {
  const Plan plan = plan_of("{world_size: 8, mesh: {tp: 2, tensor_parallel_num_weight_shards: 4}}");
  Tables tables = tables_of(plan);
  EXPECT_EQ(tables["gtp_remat"], (Table{{0, 2}, {1, 3}, {4, 6}, {5, 7}}));
  EXPECT_EQ(tables["dp"], (Table{{0, 4}, {1, 5}, {2, 6}, {3, 7}}));
  EXPECT_EQ(tables["mp"], (Table{{0, 1, 2, 3}, {4, 5, 6, 7}}));
  EXPECT_EQ(plan.describe(GlobalRank(7)), "rank 7 (tp 1, dp 3)");
  EXPECT_EQ(plan_of("mesh: {tp: 2, gtp: 2, order: gtp_remat-tp-dp}").groups("tp")[0],
            Ranks({0, 2}));
}

TEST(Mesh, DynamicContextParallelismCutsDpCpIntoRuns) {
  const Plan plan = plan_of("mesh: {tp: 2, cp: 2, dp: 3, dynamic_cp: true, min_dynamic_cp: 2}");
  EXPECT_EQ(plan.mesh().dynamic_cp(), (std::vector{2, 6}));
  EXPECT_EQ(plan.group_of("dynamic_cp_2", GlobalRank(5)), Ranks({5, 7}));
  EXPECT_EQ(plan.group_of("dynamic_tp_cp_2", GlobalRank(5)), Ranks({4, 5, 6, 7}));
  EXPECT_EQ(plan.owner_of("dynamic_cp_6"), "dp_cp");
}

TEST(Mesh, TheGroupsOfAFeatureTakeTheirNamesOnlyWhenItIsOn) {
  const std::string own = "groups: {gtp_remat: {axes: [dp]}, dynamic_cp_1: {axes: [tp]}}\n";
  EXPECT_EQ(plan_of(own + "mesh: {dp: 2}").groups("gtp_remat").size(), 1);
  for (const auto& [mesh, phrase] : std::map<std::string, std::string>{
           {"{gtp: 2}", "that is a built-in group"},
           {"{gtp: 2, optimizer_instances: 2}", "cannot have both optimizer_instances 2"},
           {"{tp: 4, tensor_parallel_num_weight_shards: 2}", "not a multiple of tp 4"},
           {"{gtp: 2, gtp_remat_size: 2}", "duplicate"},
           {"{dp: 4, egtp: 3}", "ep 1 (defaulted) x egtp 3 (given)"},
           {"{tp: 2, gtp: 3}\nworld_size: 8", "{gtp: 4}"},
           {"{dp: 4, expert_optimizer_instances: 3}", "expert_optimizer_instances 3 (given) must"},
           {"{min_dynamic_cp: 2}", "set `dynamic_cp: true`"},
           {"{dp: 6, dynamic_cp: true, min_dynamic_cp: 4}", "use one of 1, 2, 6"}}) {
    const std::string spec = (own + "mesh: ").append(mesh);
    EXPECT_THAT([&] { plan_of(spec); }, Raises<SpecError>(phrase)) << spec;
  }
}

TEST(Mesh, VirtualStagesAndRangeErrors) {
  const Plan plan = plan_of("mesh: {pp: 2, vpp: 3}");
  const Mesh& mesh = plan.mesh();
  EXPECT_TRUE(mesh.is_first_stage(GlobalRank(0), 0));
  EXPECT_FALSE(mesh.is_first_stage(GlobalRank(0), 1));
  EXPECT_FALSE(mesh.is_last_stage(GlobalRank(1), 1));
  EXPECT_TRUE(mesh.is_last_stage(GlobalRank(1), 2));
  EXPECT_THAT([&] { std::ignore = mesh.rank_at({.pp = 2}); },
              Raises<ArgumentError>("pp 2 is out of range"));
  EXPECT_THAT([&] { std::ignore = mesh.coordinates(GlobalRank(2)); },
              Raises<ArgumentError>("rank 2"));
  EXPECT_THAT([&] { std::ignore = plan.groups("pq"); }, Raises<ArgumentError>("did you mean 'pp'"));
}

}  // namespace
}  // namespace rankmesh::test
