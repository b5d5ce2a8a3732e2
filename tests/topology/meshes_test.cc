#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/topology/tables.h"

namespace rankmesh::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Meshes, SideBySideWithAPairAndAUnion) {
  const Plan plan = plan_of(R"(
meshes:
  trainer: {size: 4, tp: 2, pp: 2}
  rollout: {size: 4, offset: 4, tp: 4}
groups:
  partner: {pair: [trainer, rollout]}
  weights: {union: [rollout, trainer]}
  trainer.tp: {timeout: 5s}
)");
  Tables tables = tables_of(plan);
  EXPECT_EQ(plan.world_size(), 8);
  EXPECT_EQ(tables["trainer.tp"], (Table{{0, 1}, {2, 3}}));
  EXPECT_EQ(tables["rollout.tp"], (Table{{4, 5, 6, 7}}));
  EXPECT_EQ(tables["partner"], (Table{{0, 4}, {1, 5}, {2, 6}, {3, 7}}));
  EXPECT_EQ(tables["weights"], (Table{{4, 5, 6, 7, 0, 1, 2, 3}}));
  EXPECT_EQ(plan.options("trainer.tp").timeout, std::chrono::seconds(5));
  EXPECT_EQ(plan.mesh("rollout").coordinates(GlobalRank(6)).tp, 2);
  EXPECT_THAT([&] { std::ignore = plan.groups("tp"); }, Raises<ArgumentError>("trainer.tp"));
}

TEST(Meshes, EachHasTheGroupsThatItWouldHaveAloneMovedByItsOffset) {
  const std::string mesh = "tp: 2, cp: 2, hcp: [2, 1], pp: 2, ep: 2, optimizer_instances: 2";
  const Plan plan = plan_of("meshes: {a: {size: 5}, b: {offset: 3, size: 16, " + mesh + "}}");
  Tables tables = tables_of(plan);
  for (auto [name, table] : tables_of(plan_of("mesh: {" + mesh + "}", 16))) {
    for (std::vector<int>& members : table) {
      for (int& rank : members) rank += 3;
    }
    EXPECT_EQ(tables["b." + name], table) << name;
    EXPECT_EQ(plan.summary("b." + name).count, table.size()) << name;
  }
}

TEST(Meshes, TwoLayoutsOverTheSameRanks) {
  Tables tables =
      tables_of(plan_of("{meshes: {a: {tp: 2}, b: {pp: 2}}, groups: {both: {union: [a, b]}}}", 4));
  EXPECT_EQ(tables["a.tp"], (Table{{0, 1}, {2, 3}}));
  EXPECT_EQ(tables["b.pp"], (Table{{0, 2}, {1, 3}}));
  EXPECT_EQ(tables["both"], (Table{{0, 1, 2, 3}}));
}

TEST(Meshes, MistakesAreExplained) {
  const auto refused = [](const std::string& text, const auto&... phrases) {
    EXPECT_THAT([&] { plan_of(text); }, Raises<SpecError>("mesh.yaml:1:", phrases...)) << text;
  };
  refused("{world_size: 8, meshes: {a: {size: 4}, b: {size: 8, offset: 4}}}",
          "past the world's end", "ranks 4-11");
  refused("{world_size: 8, meshes: {a: {size: 4}, b: {size: 4}}}", "no mesh holds ranks 4-7");
  refused("meshes: {a: {size: 4}, b: {size: 4, offset: 5}}", "no mesh holds rank 4");
  refused("{meshes: {a: {size: 4}, b: {size: 2, offset: 4}}, groups: {p: {pair: [a, b]}}}", "4",
          "2");
  refused("{meshes: {trainer: {size: 4}}, groups: {u: {union: [trainor, trainer]}}}",
          "did you mean 'trainer'");
  refused("{mesh: {tp: 2}, meshes: {a: {size: 4}}}", "both `mesh` and `meshes`");
  refused("meshes: {a: {size: 6, tp: 4}}", "tp 4");
}

TEST(Warnings, TpAndTheInnermostHcpLevelShouldStayWithinANode) {
  const auto warnings = [](const std::string& rest) {
    return plan_of("{world_size: 16, cluster: {ranks_per_node: 4}, " + rest + "}").warnings();
  };
  EXPECT_THAT(warnings("mesh: {tp: 4}"), ElementsAre());
  EXPECT_THAT(warnings("mesh: {tp: 8}"), ElementsAre(HasSubstr("tp")));
  EXPECT_THAT(warnings("mesh: {tp: 4, cp: 4, hcp: [2, 2]}"), ElementsAre(HasSubstr("hcp.0")));
  EXPECT_THAT(warnings("mesh: {tp: 8}, groups: {tp: {within_node: false}}"), ElementsAre());
}

TEST(NearestSizes, ASpecThatDoesNotFitListsSomeThatDo) {
  EXPECT_THAT([] { plan_of("mesh: {tp: 8, pp: 5}", 48); },
              Raises<SpecError>("fit 48 ranks: {pp: 6} or {pp: 3}"));
}

TEST(Overrides, ReplaceAKeyUnderAnySpellingOrAddOne) {
  const Spec spec = parse_spec(
      "mesh: {tensor_model_parallel_size: 2, pp: 2, cp: 4}", "mesh.yaml",
      {"mesh.tp=8", "mesh.tp=4", "mesh.pp=null", "mesh.hcp=[2, 2]", "groups.hcp.0.timeout=3s"});
  EXPECT_EQ(spec.mesh, (MeshSpec{.tp = 4, .cp = 4, .hcp = {2, 2}}));
  EXPECT_EQ(Plan(spec).options("hcp.0").timeout, std::chrono::seconds(3));
}

TEST(Overrides, AnErrorPointsAtTheOption) {
  EXPECT_THAT([] { parse_spec("", "mesh.yaml", {"mesh.tpp=4"}); },
              Raises<SpecError>("--set 'mesh.tpp=4'", "did you mean 'tp'"));
  for (const char* bad : {"mesh.tp", "mesh.tp=", "=4", "mesh..tp=4"})
    EXPECT_THAT([&] { parse_spec("", "mesh.yaml", {bad}); }, Raises<SpecError>("KEY=VALUE"));
}

}  // namespace
}  // namespace rankmesh::test
