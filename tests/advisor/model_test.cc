#include <gmock/gmock.h>

#include "rankmesh/advisor/parameters.h"
#include "rankmesh/tests/advisor/examples.h"

namespace rankmesh::advisor {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr const char* kSmallMegatron =
    "num_layers: 6, hidden_size: 512, num_attention_heads: 8, vocab_size: 1000";
constexpr const char* kSmallHuggingFace =
    "num_hidden_layers: 6, hidden_size: 512, intermediate_size: 1024, num_attention_heads: 8, "
    "vocab_size: 1000";

Model model_with(const std::string& sizes, const std::string& more) {
  return model_in("{" + sizes + ", " + more + "}");
}

TEST(Model, HasThePublishedNumberOfParameters) {
  EXPECT_NEAR(count_parameters(shipped_model("llama3_70b")) / 1e9, 70.55, 0.01);
  EXPECT_NEAR(count_parameters(shipped_model("mixtral_8x7b")) / 1e9, 46.70, 0.01);
  Model deepseek = shipped_model("deepseek_v3");
  deepseek.mtp_layers = 0;
  EXPECT_NEAR(count_parameters(deepseek) / 1e9, 671.0, 0.1);
  const Model gpt2 =
      model_in("{model_type: gpt2, n_layer: 48, n_embd: 1600, n_head: 25, vocab_size: 50257}");
  EXPECT_NEAR(count_parameters(gpt2) / 1e9, 1.557, 0.003);
}

TEST(Model, TakesMegatronsDefaults) {
  const Model plain = model_with(kSmallMegatron, "num_experts: null");
  EXPECT_EQ(plain.ffn, 2048);
  EXPECT_EQ(plain.kv_heads, 8);
  EXPECT_TRUE(plain.tied_embeddings);
  EXPECT_EQ(model_with(kSmallMegatron, "swiglu: true").ffn, 1344);
  EXPECT_EQ(model_with(kSmallMegatron, "--num-query-groups: 2").kv_heads, 8);
  EXPECT_EQ(model_with(kSmallMegatron, "num_query_groups: 2").kv_heads, 2);
}

TEST(Model, FindsTheLayersWithExperts) {
  const auto layers = [](const std::string& frequency) {
    return model_with(kSmallMegatron, "num_experts: 4, moe_layer_freq: " + frequency)
        .experts.value()
        .in_layer;
  };
  EXPECT_THAT(layers("3"), ElementsAre(1, 0, 0, 1, 0, 0));
  EXPECT_THAT(layers("[0, 0, 1, 1, 0, 1]"), ElementsAre(0, 0, 1, 1, 0, 1));
  EXPECT_THAT(layers("'([0]*2+[1]*4)'"), ElementsAre(0, 0, 1, 1, 1, 1));
  EXPECT_THAT(layers("'([0]+[1]*2)*2'"), ElementsAre(0, 1, 1, 0, 1, 1));
  const Model qwen = model_with(
      kSmallHuggingFace,
      "model_type: qwen3_moe, num_key_value_heads: 2, num_experts: 8, num_experts_per_tok: 2, "
      "moe_intermediate_size: 64, decoder_sparse_step: 2, mlp_only_layers: [3]");
  EXPECT_THAT(qwen.experts.value().in_layer, ElementsAre(0, 1, 0, 0, 0, 1));
}

TEST(Model, IsRefusedRatherThanGuessed) {
  for (const auto& [sizes, more, message] :
       {std::tuple{kSmallHuggingFace, "model_type: mamba", "model_type is 'mamba'"},
        {kSmallHuggingFace, "architectures: [BertModel]", "architecture is unknown"},
        {kSmallHuggingFace, "model_type: mistral", "num_key_value_heads is missing"},
        {kSmallHuggingFace, "model_type: llama, num_experts: 8", "llama has no experts"},
        {kSmallHuggingFace, "model_type: llama, num_key_value_heads: 3", "do not divide"},
        {kSmallHuggingFace, "model_type: llama, hidden_size: 64", "given before"},
        {kSmallMegatron, "hybrid_layer_pattern: M-M*", "cannot predict such a model"},
        {kSmallMegatron, "num_experts: 4, moe_layer_freq: '[1]*5'", "each of the 6 layers"},
        {kSmallMegatron, "num_experts: 4, moe_router_topk: 5", "5 of only 4 experts"},
        {kSmallMegatron, "ffn_hidden_size: 1.5", "not a whole number"},
        {"a: 1", "b: 2", "found no model"}}) {
    const std::string text = std::string("{") + sizes + ", " + more + "}";
    EXPECT_THAT([&] { model_in(text); }, ThrowsMessage<SpecError>(HasSubstr(message)));
  }
}

}  // namespace
}  // namespace rankmesh::advisor
