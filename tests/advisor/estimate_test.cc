#include <gmock/gmock.h>

#include "rankmesh/advisor/network.h"
#include "rankmesh/advisor/parameters.h"
#include "rankmesh/tests/advisor/examples.h"

namespace rankmesh::advisor {
namespace {

using ::testing::ElementsAre;

TEST(Pipeline, IsCutAsEachFrameworkCutsIt) {
  EXPECT_THAT(Pipeline::of(on_h100("llama3_70b"), 2, 2).layers(), ElementsAre(20, 20, 20, 20));
  EXPECT_THAT(Pipeline::of(on_h100("deepseek_v3"), 4, 1).layers(), ElementsAre(15, 16, 16, 14));
  EXPECT_THAT(Pipeline::of(on_h100("llama3_70b", "torchtitan"), 4, 1).layers(),
              ElementsAre(20, 21, 20, 19));
  // The head costs 1.08 layers, so a quarter of the model is 20.27 layers.
  EXPECT_THAT(Pipeline::of(on_h100("llama3_70b", "nanotron"), 4, 1).layers(),
              ElementsAre(21, 20, 20, 19));
}

TEST(Memory, HasEighteenBytesForEachParameterLessWhatIsSharded) {
  const Workload workload = on_h100("llama3_70b");
  const auto state = [&](Sharding sharding) {
    const Memory memory = estimate(workload, {.dp = 64, .sharding = sharding}).memory.fullest;
    return (memory.weights + memory.gradients + memory.optimizer) /
           count_parameters(workload.model);
  };
  EXPECT_NEAR(state(Sharding::kNone), 18, 1e-6);
  EXPECT_NEAR(state(Sharding::kOptimizer), 6 + (12.0 / 64), 1e-6);
  EXPECT_NEAR(state(Sharding::kFsdp), 18.0 / 64, 1e-6);
}

TEST(Memory, DividesRoutedExpertsByEtpAndEpAndNotByTp) {
  const Workload workload = on_h100("mixtral_8x7b");
  const auto experts = [&](const Layout& layout) {
    return LocalWeights(workload, layout).of({.expert_layers = 1}).experts;
  };
  EXPECT_EQ(experts({.tp = 8}), experts({}));
  EXPECT_EQ(experts({.tp = 8, .ep = 4, .etp = 2}), experts({}) / 8);
}

// Korthikanti et al., "Reducing Activation Recomputation in Large Transformer Models", table 2.
TEST(Memory, HasThePublishedActivationsOfGpt3) {
  Workload workload = on_h100("llama3_70b");
  workload.model =
      model_in("{num_layers: 96, hidden_size: 12288, num_attention_heads: 96, vocab_size: 51200}");
  workload.seq_length = 2048;
  workload.framework.recipe = {.fused_attention = false,
                               .attention_dropout = true,
                               .hidden_dropout = true,
                               .selection = {.attention = true}};
  const auto per_element = [&](Recompute recompute) {
    return estimate(workload, {.tp = 8, .recompute = recompute}).memory.fullest.activations /
           (96.0 * 2048 * 12288);
  };
  EXPECT_DOUBLE_EQ(per_element(Recompute::kNone), (34 + (5.0 * 96 * 2048 / 12288)) / 8);
  EXPECT_DOUBLE_EQ(per_element(Recompute::kSelective), 34.0 / 8);
}

TEST(StepTime, HasTheBubbleOfItsSchedule) {
  Workload workload = on_h100("llama3_70b");
  workload.model.vocab = 1;  // so that the stages are nearly equal
  for (const int vpp : {1, 2, 5}) {
    const StepTime time = estimate(workload, {.tp = 8, .pp = 4, .vpp = vpp, .dp = 16}).time;
    const double busy = time.compute + time.host + time.tp + time.pp;
    EXPECT_NEAR(time.bubble / busy, 3.0 / 16 / vpp, 0.01) << vpp;
  }
}

TEST(StepTime, CountsCommunicationOnlyForGroupsThatExist) {
  const Workload workload = on_h100("mixtral_8x7b");
  const StepTime alone = estimate(workload, {}).time;
  EXPECT_EQ(alone.tp + alone.cp + alone.ep + alone.pp + alone.dp + alone.bubble, 0);
  const StepTime all = estimate(workload, {.tp = 2, .pp = 2, .cp = 2, .ep = 2, .dp = 2}).time;
  for (const double part : {all.tp, all.cp, all.ep, all.pp, all.dp, all.bubble}) EXPECT_GT(part, 0);
}

TEST(Network, IsSlowerAcrossDomains) {
  Workload workload = on_h100("llama3_70b");
  const auto exchange = [&](int size) { return GroupLinks(workload, 64, size, 1).all_to_all(1e9); };
  EXPECT_GT(exchange(16), 3 * exchange(8));
  workload.gpu = builtin_gpu("gb200");
  EXPECT_LT(exchange(16), 1.1 * exchange(8));
}

}  // namespace
}  // namespace rankmesh::advisor
