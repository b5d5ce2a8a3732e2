#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/topology/tables.h"

namespace rankmesh::test {
namespace {

using ::testing::ElementsAre;

TEST(Axes, EachIsAGroupAndACoordinateAndUserGroupsCombineThem) {
  const Plan plan = plan_of(R"(
    mesh: {axes: {Ulysses: 2, ring-attn: 3, pp: 2, dp: auto}}
    groups: {sp: {axes: [ulysses, ring-attn]}, mp: {axes: [pp, Ulysses]}, Ulysses: {timeout: 1s}})",
                            24);
  EXPECT_THAT(plan.group_names(),
              ElementsAre("world", "Ulysses", "ring-attn", "pp", "dp", "sp", "mp"));
  const GlobalRank rank(21);
  EXPECT_EQ(plan.group_of("ring-attn", rank), Ranks({19, 21, 23}));
  EXPECT_EQ(plan.group_of("sp", rank), Ranks::range(18, 6));
  EXPECT_EQ(plan.group_of("mp", rank), Ranks({14, 15, 20, 21}));
  EXPECT_EQ(plan.describe(rank), "rank 21 (Ulysses 1, ring-attn 1, pp 1, dp 1)");
  const Mesh& mesh = plan.mesh();
  EXPECT_EQ(mesh.rank_with({{"dp", 1}, {"ring-attn", 2}}), GlobalRank(16));
  EXPECT_TRUE(mesh.is_last_stage(rank));
  EXPECT_EQ(mesh.next_stage(rank), GlobalRank(15));
  EXPECT_THAT([&] { std::ignore = mesh.coordinate("ulises", rank); },
              Raises<ArgumentError>("did you mean 'Ulysses'"));
  EXPECT_THAT([&] { std::ignore = mesh.coordinates(rank); }, Raises<ArgumentError>("Megatron's"));
}

TEST(Axes, WithoutPpNoRankIsTakenForAStage) {
  const Plan plan = plan_of("mesh: {axes: {stage: 4}}");
  EXPECT_THAT([&] { std::ignore = plan.mesh().is_first_stage(GlobalRank(2)); },
              Raises<ArgumentError>("no axis called pp"));
}

TEST(Axes, AnAxisWithABuiltInsNameKeepsItsCase) {
  const Plan plan = plan_of("{groups: {TP: {timeout: 3s}}, mesh: {axes: {TP: 2}}}");
  EXPECT_EQ(plan.options("TP").timeout, std::chrono::seconds(3));
}

TEST(Axes, TheOrderSurvivesOverridesAndMayBeAList) {
  const auto axes = [](const std::string& text, const Overrides& overrides = {}) {
    return Plan(parse_spec(text, "mesh.yaml", overrides)).settings()["mesh.axes"];
  };
  EXPECT_EQ(axes("mesh: {axes: {b: 2, a: 3}}", {"mesh.axes.a=5", "mesh.axes.c=7"}),
            "b 2 x a 5 x c 7");
  EXPECT_EQ(axes("mesh: {axes: [b: 2, a: 3]}"), "b 2 x a 3");
  EXPECT_THAT([&] { axes("mesh: {axes: [b: 2, a: 3]}", {"mesh.axes.a=5"}); },
              Raises<SpecError>("set the whole list"));
}

TEST(Axes, MeshesMayBeOfDifferentKinds) {
  Tables tables = tables_of(plan_of(R"(
    meshes:
      trainer: {size: 4, tp: 2}
      judge: {offset: 4, axes: {a: 2}}
      rollout: {offset: 6, preset: vllm, tensor_parallel_size: 2}
    groups: {rollout.all: {axes: [tp, replica]}})",
                                    10));
  EXPECT_EQ(tables["judge.a"], (Table{{4, 5}}));
  EXPECT_EQ(tables["rollout.replica"], (Table{{6, 8}, {7, 9}}));
  EXPECT_EQ(tables["rollout.all"], (Table{{6, 7, 8, 9}}));
}

TEST(Axes, Refusals) {
  for (const auto& [mesh, phrase] : std::map<std::string, std::string>{
           {"axes: {a: 3, b: auto}", "a 3 (given) = 3, which does not divide world_size 8"},
           {"axes: {a: 2, b: 2}", "= 4, which is not world_size 8"},
           {"axes: {a: auto, b: auto}", "only one axis can be auto"},
           {"axes: {a: 0}", "at least 1"},
           {"axes: {}", "`axes` is empty"},
           {"axes: [a, b]", "each axis needs a size"},
           {"axes: {a: 2, A: 4}", "another axis has that name"},
           {"axes: {node: 8}", "every mesh has a group of that name"},
           {"axes: {a.b: 8}", "a name is from 1 to 64"},
           {"axes: {'0': 8}", "numbers are reserved for levels"},
           {"axes: {<<: {a: 2}, b: 4}", "order of the axes"},
           {"axes: {a: 4}, tp: 2", "every size is one of the axes"},
           {"axes: {a: 8}, preset: vllm", "not both"},
           {"preset: vlm", "did you mean 'vllm'"},
           {"preset: vllm, tensor_parallel_sise: 2", "did you mean 'tensor_parallel_size'"},
           {"preset: vllm, tp: 2, tensor_parallel_size: 2", "duplicate key"},
           {"ulysses_degree: 2", "set `preset` to one that has this key: xdit"}}) {
    const std::string text = "mesh: {" + mesh + "}";
    EXPECT_THAT([&] { plan_of(text, 8); }, Raises<SpecError>("mesh.yaml:1:", phrase)) << text;
  }
  EXPECT_THAT([] { plan_of("{mesh: {axes: {a: 2}}, groups: {tp: {timeout: 1s}}}"); },
              Raises<SpecError>("no group 'tp'"));
  EXPECT_THAT([] { plan_of("{mesh: {axes: {a: 2}}, groups: {a: {ranks: [[0]]}}}"); },
              Raises<SpecError>("built-in"));
  EXPECT_THAT([] { plan_of("mesh: {axes: {a: 65536, b: 65536}}"); }, Raises<SpecError>("limit"));
  EXPECT_THAT([] { Plan(Spec{.mesh = {.tp = 2, .axes = {{"a", 2}}}}); },
              Raises<SpecError>("only one of"));
}

TEST(Presets, EveryRecordedTableMatches) {
  const auto records = records_in("framework_groups.jsonl");
  ASSERT_EQ(records.size(), 81);
  for (const auto& record : records) {
    nlohmann::json spec = {{"mesh", record["sizes"]}};
    spec["mesh"]["preset"] = record["framework"];
    Tables tables = tables_of(plan_of(spec.dump(), record["world_size"]));
    for (const auto& [name, table] : record["groups"].get<Tables>())
      EXPECT_EQ(tables[name], table) << name << " of " << spec;
  }
}

TEST(Presets, XditHasTheGroupsOfItsOwnExample) {
  Tables tables = tables_of(plan_of(
      "mesh: {preset: xdit, data_parallel_degree: 2, use_cfg_parallel: true, ulysses_degree: 2, "
      "pipefusion_parallel_degree: 2, fully_shard_degree: 8}"));
  EXPECT_EQ(tables["dp"][1], (std::vector{1, 9}));
  EXPECT_EQ(tables["cfg"][4], (std::vector{8, 12}));
  EXPECT_EQ(tables["sp"][1], (std::vector{2, 3}));
  EXPECT_EQ(tables["pp"][1], (std::vector{1, 3}));
  EXPECT_EQ(tables["fs"][1], Ranks::range(8, 8).to_vector());
  tables = tables_of(plan_of("mesh: {preset: xdit, tp: 2, ulysses: 2, ring: 2}"));
  EXPECT_EQ(tables["sp"], (Table{{0, 2, 4, 6}, {1, 3, 5, 7}}));
  EXPECT_EQ(tables["ring"][0], (std::vector{0, 4}));
}

TEST(Presets, DeepspeedsExpertsMayIgnoreTheModelAxis) {
  Tables tables =
      tables_of(plan_of("mesh: {preset: deepspeed, num_mp: 2, num_stages: 2, ep_size: 2, "
                        "enable_expert_tensor_parallelism: false}",
                        8));
  EXPECT_EQ(tables["expert_parallel"], (Table{{0, 1}, {2, 3}, {4, 5}, {6, 7}}));
  EXPECT_EQ(tables["expert_data_parallel"], (Table{{0, 2}, {1, 3}, {4, 6}, {5, 7}}));
}

TEST(Presets, WithoutAWorldItIsTheSmallestThatFits) {
  EXPECT_EQ(plan_of("mesh: {preset: torchtitan, tp: 2, pp: 3, ep: 8}").world_size(), 24);
  EXPECT_EQ(plan_of("mesh: {preset: vllm, tp: 2, dp: 3}").world_size(), 6);
}

TEST(Presets, UserGroupsCombineWhatLiesInOneGrid) {
  const std::string mesh = "mesh: {preset: torchtitan, tp: 2, cp: 2, dp_shard: 2, pp: 2, ep: 4}\n";
  EXPECT_EQ(plan_of(mesh + "groups: {g: {axes: [fsdp, pp]}}").summary("g").first,
            Ranks::range(0, 8, 2));
  EXPECT_THAT([&] { plan_of(mesh + "groups: {g: {axes: [tp, ep]}}"); },
              Raises<SpecError>("do not all belong to one grid"));
}

TEST(Presets, TheyRefuseWhatTheirFrameworksDo) {
  for (const auto& [mesh, phrase] : std::map<std::string, std::string>{
           {"torchtitan, tp: 4, ep: 2, etp: 2", "etp 2 (given) to be 1 or tp 4"},
           {"torchtitan, dp_replicate: 4, ep: 4", "does not divide tp 1"},
           {"torchtitan, dp_shard: 2, tp: 2", "is not world_size 8"},
           {"torchtitan, tp: auto", "a whole number"},
           {"vllm, tp: 3", "does not divide world_size 8"},
           {"vllm, tp: 2, dcp: 4", "dcp 4 (given) = 4, which does not divide tp 2"},
           {"vllm, tp: 4, pcp: 2, dcp: 4", "set dcp to 1, 2 or 8"},
           {"sglang, tp: 4", "is not world_size 8"},
           {"sglang, tp: 8, attn_dp: 4, attn_cp: 4", "does not divide tp 8"},
           {"sglang, tp: 8, attn_dp: 4, dcp: 4", "does not divide attn_tp 2"},
           {"sglang, tp: 4, dp: 2, attn_dp: 2", "dp to be 1 when there is attn_dp 2"},
           {"sglang, tp: 8, enable_dp_attention: true", "write attn_dp_size for dp_size"},
           {"vllm, nothing_like_it: 2", "pp, dp, enable_expert_parallel"},
           {"sglang, tp: 8, ep: 3", "does not divide tp 8"},
           {"sglang, tp: 4, pp: 2, attn_cp: 2, moe_dp: 2", "pp 2 (given) to be 1"},
           {"sglang, tp: 8, attn_cp: 4, moe_dp: 2", "attn_cp 4 (given) to be the same"},
           {"sglang, tp: 8, attn_cp: 2, moe_dp: 2, ep: 2", "= 4 to be tp 8"},
           {"deepspeed, num_mp: 4, ep_size: 4", "does not divide data 2"},
           {"xdit, ulysses: 4", "is not world_size 8"},
           {"xdit, ulysses: 8, sp: 4", "sp 4 (given) to be ulysses 8"},
           {"xdit, ring: 4, tp: 2, fs: 2", "tp 2 (given) to be 1"},
           {"xdit, ring: 4, cfg: 2, use_cfg_parallel: false", "by use_cfg_parallel"}}) {
    const std::string text = "mesh: {preset: " + mesh + "}";
    EXPECT_THAT([&] { plan_of(text, 8); }, Raises<SpecError>("mesh.yaml:1:", phrase)) << text;
  }
}

TEST(Presets, RanksCompareWhatTheSizesMean) {
  const auto settings = [](const std::string& mesh) {
    return plan_of("mesh: {preset: " + mesh + "}", 8).settings();
  };
  EXPECT_EQ(settings("torchtitan, tp: 2"),
            settings("torchtitan, tensor_parallel_degree: 2, dp_shard: 4, ep: 1"));
  EXPECT_NE(settings("vllm, tp: 2, pcp: 2, dcp: 2"), settings("vllm, tp: 2, pcp: 2, dcp: 4"));
  EXPECT_NE(settings("deepspeed, ep_size: 2"),
            settings("deepspeed, ep_size: 2, use_data_before_expert_parallel: true"));
}

}  // namespace
}  // namespace rankmesh::test
