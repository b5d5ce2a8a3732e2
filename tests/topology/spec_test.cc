#include "rankmesh/tests/support/matchers.h"
#include "rankmesh/tests/topology/tables.h"

namespace rankmesh::test {
namespace {

using namespace std::chrono_literals;

template <typename... Phrases>
void expect_refused(const std::string& text, const Phrases&... phrases) {
  EXPECT_THAT([&] { plan_of(text); }, Raises<SpecError>("\n  fix: ", phrases...))
      << text.substr(0, 200);
}

std::string repeat(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

TEST(Spec, FilesAsPeopleWriteThemGiveTheSamePlan) {
  const auto clean = plan_of("world_size: 16\nmesh:\n  tp: 2\n  cp: 4\n  hcp: [2, 2]\n").settings();
  for (const std::string& text : std::vector<std::string>{
           "world_size: 16\r\nmesh:\r\n  tp: 2\r\n  cp: 4\r\n  hcp: [2, 2]\r\n",
           "# saved on an old Mac\rworld_size: 16\rmesh:\r  tp: 2\r  cp: 4\r  hcp: [2, 2]\r",
           "\xEF\xBB\xBFworld_size: 16\nmesh: {tp: 2, cp: 4, hcp: [2, 2]}",
           "# a job\n---\nworld_size: 16  # all\nmesh:\n tp: 2\n\n cp: 4\n hcp:\n - 2\n - 2\n...\n",
           "world_size: 16\nmesh: {tp: 2, cp: 4, hcp: [2, 2]}\n---\n",
           "world_size: '16'\nmesh: {tp: \"2\", cp: ' 4 ', hcp: ['2', 2.0]}",
           "world_size: 16\nmesh: {tp: 2, cp: 4, hcp: 2 2, pp: null, ep: ~, dp: -1}",
           "version: 1\nmesh: {tp: 2, cp: 4, hcp: [2, 2], dp: 2}\ngroups:\nruntime:\n",
           "World-Size: 16\nMESH: {TP: 2, Cp: 4, HCP: '[2 2]', dp: Auto, order: TP-CP-EP-DP-PP}",
           "mesh: {tp: &two 2, cp: 4, hcp: [*two, *two], dp: *two, order: [tp, cp, ep, dp, pp]}",
           "x-a: &a {tp: 8, cp: 4}\nx-b: &b {<<: *a, hcp: 2 2, dp: 2}\nmesh: {TP: 2, <<: [*b, *a]}",
           "{\n\t\"world_size\": 16,\n\t\"mesh\": {\"tp\":2,\"cp\":4,\"hcp\":[2,2]}\n}",
           R"(
world_size: 1_6
mesh:
  tensor_model_parallel_size: 2
  --context-parallel-size: 4
  hierarchical_context_parallel_sizes: [2, 2]
  use-tp-pp-dp-mapping: false
runtime: {distributed_timeout_minutes: 10})",
       }) {
    EXPECT_EQ(plan_of(text).settings(), clean) << text;
  }
}

TEST(Spec, EveryKeyIsOptional) {
  for (const char* text : {"", "# nothing\n", "---\n", "{}", "mesh:"})
    EXPECT_EQ(plan_of(text).world_size(), 1);
}

TEST(Spec, NumbersAreDecimal) {
  EXPECT_EQ(plan_of("mesh: {tp: 010}").mesh().sizes().tp, 10);
}

TEST(Spec, ABadNumberIsNeverADefault) {
  for (const char* number : {"2.5", "1e1", "0x10", "0o10", "two", "true", "''", "1,000", "1.000",
                             "[2]", "{a: 1}", "auto", "${TP}", "2 2"}) {
    expect_refused(std::string("mesh:\n  tp: ") + number,
                   "mesh.yaml:2:7: mesh.tp must be a whole number");
  }
  for (const char* number : {"0", "-1", "-2", "-99999999999999999999"})
    expect_refused(std::string("mesh:\n  tp: ") + number, "2:7", "at least 1");
  for (const char* number : {"16777217", "4294967298", "99999999999999999999"})
    expect_refused(std::string("mesh:\n  tp: ") + number, "2:7", "at most 16777216");
  expect_refused("mesh: {dp: -2}", "at least 1");
  expect_refused("mesh: {tp: 65536, cp: 65536, pp: 65536, dp: 65536}", "limit of 16777216 ranks");
  expect_refused("{world_size: 8, mesh: {tp: 65536, cp: 65536}}", "> 16777216");
}

TEST(Spec, AKeyMayAppearOnce) {
  expect_refused("mesh:\n  tp: 2\n  tp: 2\n", "mesh.yaml:3:3: duplicate key 'tp' in mesh: line 2");
  expect_refused("mesh: {tp: 2, TP: 4}", "duplicate key 'TP'");
  expect_refused("mesh: {tp: null, tensor_model_parallel_size: 4}", "duplicate key");
  expect_refused("mesh: {tp: 2}\nmesh: {pp: 2}", "2:1: duplicate key 'mesh'");
  expect_refused("groups: {tp: {timeout: 1s}, TP: {timeout: 2s}}", "duplicate key");
  expect_refused("mesh: {<<: {tp: 2, tp: 4}}", "duplicate key");
  expect_refused("mesh: {tp: 2}\n---\nmesh: {tp: 4}", "3:1: a second YAML document");
}

TEST(Spec, AnUnknownWordSuggestsTheNearest) {
  expect_refused("mesh:\n  optimiser_instances: 2", "2:3: unknown key",
                 "did you mean 'optimizer_instances'");
  expect_refused("mesh: {tensor_parallel_size: 2}", "did you mean 'tensor_model_parallel_size'");
  expect_refused("mesh: {tp_size: 2}", "did you mean 'tp'");
  expect_refused("mseh: {}", "did you mean 'mesh'");
  expect_refused("tp: 2", "unknown key 'tp' in the spec", "belongs under `mesh`");
  expect_refused("runtime: {device: cdua}", "did you mean 'cuda'");
  expect_refused("groups: {tp: {nccl: {max_cta: 4}}}", "did you mean 'max_ctas'");
  expect_refused("groups: {dp_pc: {timeout: 1s}}", "did you mean 'dp_cp'");
  expect_refused(R"(mesh: {"a\e[31m": 1})", "'a\\x1b[31m'");
}

TEST(Spec, BrokenSyntaxHasAPlace) {
  expect_refused("mesh:\n  tp: [2\n", "mesh.yaml:", "invalid YAML");
  expect_refused("mesh:\n\ttp: 2\n", "mesh.yaml:2:");
  expect_refused("mesh:\n  tp:2\n", "2:3", "space after the colon");
  expect_refused("mesh:\n  tp: 2\n\tpp: 2\n", "in the line '\\tpp: 2'");
  expect_refused("{}\n,", "mesh.yaml:2:");
  expect_refused("[1, 2]", "must be a map");
  expect_refused("version: 2", "reads version 1");
  EXPECT_THAT([] { load_spec("absent.yaml"); },
              Raises<SpecError>("absent.yaml: cannot read", "No such file"));
  EXPECT_THAT([] { load_spec("configs"); }, Raises<SpecError>("cannot read", "directory"));
}

TEST(Spec, InputPastALimitIsRefused) {
  EXPECT_EQ(plan_of(repeat("#234567\n", 1 << 17)).world_size(), 1);
  expect_refused(repeat("#234567\n", 1 << 17) + "\n", "limit of 1 MiB");
  EXPECT_THAT([] { load_spec("/dev/zero"); }, Raises<SpecError>("limit of 1 MiB"));
  expect_refused(repeat("[", 500'000), "nest deeper");
  expect_refused(repeat("- ", 500'000), "nest deeper");
  expect_refused("mesh: &a {<<: *a}", "refers to the value that holds it");
  expect_refused("mesh: {hcp: [" + repeat("1,", 30) + "1]}", "limit of 24 levels");

  std::string laughs = "x-0: &a0 [1, 1, 1, 1, 1, 1, 1, 1]\n";
  for (int i = 1; i < 30; ++i)
    laughs += "x-" + std::to_string(i) + ": &a" + std::to_string(i) + " [" +
              repeat("*a" + std::to_string(i - 1) + ",", 8) + "]\n";
  expect_refused(laughs, "aliases expand");
  expect_refused("x-a: &a '" + repeat("1 ", 100'000) + "'\nx-b: [" + repeat("*a,", 1000) + "]",
                 "aliases expand");
}

TEST(Spec, DurationsNeedAUnit) {
  const auto timeout = [](const std::string& text) {
    return parse_spec("runtime: {timeout: " + text + "}").runtime.timeout;
  };
  EXPECT_EQ(timeout("250ms"), 250ms);
  EXPECT_EQ(timeout("1.5 s"), 1500ms);
  EXPECT_EQ(timeout("10 minutes"), 10min);
  EXPECT_EQ(timeout("1h30m"), 90min);
  for (const char* text : {"30", "-1s", "1h30", "soon", "10 parsecs"})
    expect_refused(std::string("runtime: {timeout: ") + text + "}", "with its unit");
  for (const char* text : {"0s", "0.1ms", "21d"})
    expect_refused(std::string("runtime: {timeout: ") + text + "}", "from 1ms to");
}

TEST(Spec, AnErrorShowsTheArithmeticAndAFixThatWorks) {
  const std::string text = "world_size: 1024\nmesh:\n  tp: 2\n  pp: 16\n  ep: 64\n";
  expect_refused(
      text, "mesh.yaml:4:7: ", "etp 2 (defaulted to tp) x ep 64 (given) x pp 16 (given) = 2048",
      "world_size 1024 (given)", "set `etp: 1`");
  EXPECT_EQ(plan_of(text + "  etp: 1\n").mesh().sizes().edp, 1);
  expect_refused("world_size: 8\nmesh:\n  tp: 3\n", "3:7",
                 "tp 3 (given) x cp 1 (defaulted) x pp 1 (defaulted) = 3", "set `tp: 2`");
  expect_refused("{world_size: 8, mesh: {tp: 2, dp: 2}}", "= 4, which is not world_size 8",
                 "set `dp: 4`");
  expect_refused("mesh: {pp: 2, embedding_stages: [0, 2]}", "has stage 2, but pp is 2");
  expect_refused("mesh: {order: tp-tp-dp}", "repeats tp");
  EXPECT_THAT([] { plan_of("world_size: 4", 8); },
              Raises<SpecError>("1:13", "world_size 4 (given)", "job has 8"));
  EXPECT_THAT([] { Plan(Spec{.mesh = {.tp = 0}}); },
              Raises<SpecError>("tp 0 (given) is out of range"));
}

TEST(Spec, WithNoWorldSizeTheJobIsTheSmallestThatFits) {
  EXPECT_EQ(plan_of("mesh: {tp: 2, pp: 3}").world_size(), 6);
  EXPECT_EQ(plan_of("mesh: {tp: 2, dp: 3}").world_size(), 6);
  EXPECT_EQ(plan_of("mesh: {tp: 2, ep: 3, etp: 1}").world_size(), 6);
  EXPECT_EQ(plan_of("mesh: {tp: 2, optimizer_instances: 4}").world_size(), 8);
  EXPECT_EQ(plan_of("mesh: {tp: 2}", 10).mesh().sizes().dp, 5);
}

TEST(UserGroups, AxesSplitsAndLists) {
  Tables tables = tables_of(plan_of(R"(
    world_size: 8
    mesh: {tp: 2, cp: 2}
    cluster: {ranks_per_node: 3}
    groups:
      halves: {split: ends, sizes: [auto, 2]}
      prefetch: {axes: [dp, cp]}
      hsdp: {split: dp_cp, sizes: [2, auto]}
      ends: {ranks: [[7, 0, 3, 2]]})"));
  EXPECT_EQ(tables["prefetch"], tables["dp_cp"]);
  EXPECT_EQ(tables["hsdp.0"], (Table{{0, 2}, {1, 3}, {4, 6}, {5, 7}}));
  EXPECT_EQ(tables["hsdp.1"], (Table{{0, 4}, {1, 5}, {2, 6}, {3, 7}}));
  EXPECT_EQ(tables["ends"], (Table{{7, 0, 3, 2}}));
  EXPECT_EQ(tables["halves.0"], (Table{{3, 2}, {7, 0}}));
  EXPECT_EQ(tables["node"], (Table{{0, 1, 2}, {3, 4, 5}, {6, 7}}));
  EXPECT_EQ(tables["cross_node"], (Table{{0, 3, 6}, {1, 4, 7}, {2, 5}}));
}

TEST(UserGroups, MistakesAreExplained) {
  const auto refused = [](const std::string& groups, const std::string& phrase) {
    expect_refused("world_size: 8\nmesh: {tp: 2}\ngroups: " + groups, "mesh.yaml:3:", phrase);
  };
  refused("{a: {axes: [tp, ep]}}", "neither all of the dense grid");
  refused("{a: {axes: [xp]}}", "unknown axis 'xp'");
  refused("{a: {axes: [tp], ranks: [[0]]}}", "more than one of");
  refused("{a: {ranks: [0, 1]}}", "list of lists");
  refused("{a: {ranks: [[0, 8]]}}", "no rank 8");
  refused("{a: {ranks: [[0, 1], [1, 2]]}}", "rank 1 is listed twice");
  refused("{a: {ranks: [[]]}}", "empty list");
  refused("{a: {split: dp, sizes: [3, auto]}}", "3 (given) x auto cannot make 4");
  refused("{a: {split: dp, sizes: [auto, auto]}}", "more than one size is auto");
  refused("{a: {split: dp}}", "`split` needs");
  refused("{a: {split: b.0, sizes: [1]}, b: {split: a.0, sizes: [1]}}", "leads back to itself");
  refused("{a: {split: b, sizes: [1, auto]}, b: {ranks: [[0], [1, 2]]}}", "differ in size");
  refused("{a: {split: node, sizes: [2, auto]}}", "ranks_per_node");
  refused("{tp: {ranks: [[0, 1]]}}", "built-in");
  refused("{'a/b': {axes: [tp]}}", "letters, digits");
  refused("{intra_dp_cp: {timeout: 1s}}", "the dp_cp group itself");
  refused("{tp: {nccl: {min_ctas: 8, max_ctas: 4}}}", "above max_ctas");
  refused("{tp: {nccl: {traffic_class: 256}}}", "from 0 to 255");
}

TEST(GroupOptions, TheNewerOnesOfNcclAreInheritedAndComparedBetweenRanks) {
  const Plan plan = plan_of(R"(
    mesh: {cp: 4, hcp: [2, 2]}
    groups: {hcp: {nccl: {cta_policy: Zero, nvls_ctas: 2, traffic_class: 0, sharp: true}}})");
  EXPECT_EQ(plan.options("hcp.1").nccl, (NcclOptions{.cta_policy = NcclOptions::CtaPolicy::kZero,
                                                     .nvls_ctas = 2,
                                                     .traffic_class = 0,
                                                     .sharp = true}));
  for (const std::string key : {"cta_policy", "nvls_ctas", "traffic_class", "sharp"})
    EXPECT_TRUE(plan.settings().contains("groups.hcp.nccl." + key)) << key;
  expect_refused("groups: {tp: {nccl: {cta_policy: eficiency}}}", "efficiency");
}

TEST(GroupOptions, ALevelInheritsFromItsListAndThatFromTheRuntime) {
  const Plan plan = plan_of(R"(
    mesh: {cp: 4, hcp: [2, 2]}
    groups: {hcp: {timeout: 5s, nccl: {max_ctas: 8}}, hcp.1: {timeout: 7s}, dp_cp: {timeout: 9s}}
    runtime: {timeout: 1m})");
  EXPECT_EQ(plan.options("hcp.0"), (GroupOptions{.timeout = 5s, .nccl = {.max_ctas = 8}}));
  EXPECT_EQ(plan.options("hcp.1"), (GroupOptions{.timeout = 7s, .nccl = {.max_ctas = 8}}));
  EXPECT_EQ(plan.options("intra_dp_cp").timeout, 9s);
  EXPECT_EQ(plan.options("tp").timeout, 1min);
}

}  // namespace
}  // namespace rankmesh::test
