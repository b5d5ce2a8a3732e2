#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/topology/tables.h"
#include "rankmesh/topology/spec/group_names.h"

namespace rankmesh::test {
namespace {

TEST(Megatron, EveryRecordedTableMatches) {
  const auto records = records_in("megatron_groups.jsonl");
  ASSERT_EQ(records.size(), 63);
  for (const auto& record : records) {
    Tables tables = tables_of(plan_of(record["spec"].dump()));
    tables.erase("world");
    EXPECT_EQ(tables, record["groups"].get<Tables>()) << record["name"];
  }
}

TEST(Megatron, EveryInvalidSpecIsRefusedWithAPlaceAndAFix) {
  const auto records = records_in("invalid_specs.jsonl");
  ASSERT_EQ(records.size(), 18);
  for (const auto& record : records) {
    EXPECT_THAT([&] { plan_of(record["spec"].dump()); },
                Raises<SpecError>("mesh.yaml:1:", "\n  fix: "))
        << record["why"];
  }
}

TEST(Megatron, WithoutExpertsTheExpertGroupsFollowTheDenseGrid) {
  Tables tables = tables_of(
      plan_of("{world_size: 4, mesh: {cp: 2, pp: 2, order: tp-cp-pp-dp, optimizer_instances: 2}}"));
  EXPECT_EQ(tables["intra_dist_opt"], (Table{{0, 2}, {1, 3}}));

  // Here an instance ends in the middle of a cp group.
  tables = tables_of(plan_of(
      "{world_size: 12, mesh: {cp: 2, pp: 2, order: tp-cp-pp-dp, optimizer_instances: 2}}"));
  EXPECT_EQ(tables["intra_dist_opt"], (Table{{0, 1, 2, 3, 4, 6}, {5, 7, 8, 9, 10, 11}}));
  EXPECT_EQ(tables["expt_dp"], tables["dp_cp"]);
  EXPECT_EQ(tables["tp_ep"], tables["tp"]);
  EXPECT_EQ(tables["tp_ep_pp"], tables["mp"]);
}

TEST(Megatron, PublishedLayoutsHaveTheirPublishedSizes) {
  for (const auto& [name, dp, edp] : {std::tuple{"llama3_405b", 128, 128},
                                      {"llama3_405b_long_context", 8, 128},
                                      {"deepseek_v3", 128, 2},
                                      {"gpt_530b", 9, 9},
                                      {"mixtral_8x22b", 2, 2}}) {
    const Plan plan(load_spec(std::string("configs/published/") + name + ".yaml"));
    EXPECT_EQ(plan.summary("dp").largest, dp) << name;
    EXPECT_EQ(plan.summary("expt_dp").largest, edp) << name;
  }
}

// The spec's reader lies below the plan, and so has a list of its own.
TEST(Megatron, TheReservedNamesAreThoseOfThePlansGroups) {
  const Plan plan(Spec{.mesh = {.hcp = {1}}, .cluster = {.ranks_per_node = 1}});
  std::vector<std::string> names;
  for (const std::string& name : plan.group_names()) names.push_back(detail::without_level(name));
  EXPECT_EQ(detail::builtin_group_names(), names);
}

}  // namespace
}  // namespace rankmesh::test
