#include <algorithm>
#include <sstream>

#include "rankmesh/advisor/model_readers.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::advisor {
namespace {

/// A `model_type`, with the defaults that its class in transformers has.
struct Family {
  enum class Mixture : std::uint8_t { kNone, kMixtral, kQwen, kDeepSeek };
  std::string name;
  Mixture mixture = Mixture::kNone;
  bool has_latent_attention = false;
  bool ties_embeddings = false;
  int head_dim = 0;
  /// Whether its class takes a missing `num_key_value_heads` to mean one for each head.
  bool may_omit_kv_heads = false;
};

const std::vector<Family>& families() {
  using enum Family::Mixture;
  static const std::vector<Family> kFamilies = {
      {.name = "llama", .may_omit_kv_heads = true},
      {.name = "mistral"},
      {.name = "qwen2"},
      {.name = "qwen3", .head_dim = 128},
      {.name = "phi3", .may_omit_kv_heads = true},
      {.name = "granite", .may_omit_kv_heads = true},
      {.name = "olmo2", .may_omit_kv_heads = true},
      {.name = "smollm3", .ties_embeddings = true},
      {.name = "gemma", .ties_embeddings = true, .head_dim = 256},
      {.name = "gpt2", .ties_embeddings = true},
      {.name = "mixtral", .mixture = kMixtral},
      {.name = "qwen2_moe", .mixture = kQwen},
      {.name = "qwen3_moe", .mixture = kQwen},
      {.name = "glm4_moe", .mixture = kDeepSeek},
      {.name = "deepseek_v2", .mixture = kDeepSeek, .has_latent_attention = true},
      {.name = "deepseek_v3", .mixture = kDeepSeek, .has_latent_attention = true},
      {.name = "kimi_k2", .mixture = kDeepSeek, .has_latent_attention = true},
  };
  return kFamilies;
}

const Family& family_of(const Settings& config) {
  const std::vector<std::string> names = detail::names_of(families());
  if (const auto index = config.choice("model_type", names)) return families()[*index];
  const std::string architecture = detail::normalize(config.text("architectures").value_or(""));
  for (const Family& family : families()) {
    if (architecture == detail::replaced(family.name, '_', "") + "forcausallm") return family;
  }
  throw SpecError(config.where(), "model_type is missing, so the model's architecture is unknown",
                  "add it. " + detail::suggest("", names));
}

Model read_gpt2(const Settings& config) {
  Model model{.layers = read_layers(config, "n_layer"),
              .hidden = config.size("n_embd"),
              .heads = config.size("n_head")};
  model.ffn = config.integer("n_inner").value_or(4 * model.hidden);
  model.kv_heads = model.heads;
  return model;
}

/// Reads a size that transformers has renamed.
int renamed_size(const Settings& config, const std::string& name, const std::string& other) {
  return config.size(!config.find(name) && config.find(other) ? other : name);
}

Experts read_experts(const Settings& config, Family::Mixture mixture, const Model& model) {
  Experts experts{.top_k = config.size("num_experts_per_tok"),
                  .in_layer = std::vector<bool>(model.layers, true)};
  if (mixture == Family::Mixture::kMixtral) {
    experts.count = config.size("num_local_experts");
    experts.ffn = model.ffn;
    return experts;
  }
  experts.ffn = config.size("moe_intermediate_size");
  if (mixture == Family::Mixture::kQwen) {
    experts.count = renamed_size(config, "num_experts", "num_local_experts");
    experts.shared_ffn = config.integer("shared_expert_intermediate_size", 0).value_or(0);
    const int step = config.integer("decoder_sparse_step").value_or(1);
    for (int layer = 0; layer < model.layers; ++layer)
      experts.in_layer[layer] = (layer + 1) % step == 0;
    std::istringstream dense(config.text("mlp_only_layers").value_or(""));
    for (int layer = 0; dense >> layer && layer >= 0 && layer < model.layers;)
      experts.in_layer[layer] = false;
    if (!dense.eof())
      config.require("mlp_only_layers").refuse("which is not a list of layers", "correct it");
    return experts;
  }
  experts.count = config.size("n_routed_experts");
  const int shared = config.integer("n_shared_experts", 0).value_or(0);
  if (shared > experts.count)
    config.require("n_shared_experts").refuse("which is more than are routed", "correct it");
  experts.shared_ffn = shared * experts.ffn;
  std::ignore = config.require("first_k_dense_replace");
  const int first = config.integer("first_k_dense_replace", 0).value();
  const int step = config.integer("moe_layer_freq").value_or(1);
  for (int layer = 0; layer < model.layers; ++layer)
    experts.in_layer[layer] = layer >= first && layer % step == 0;
  return experts;
}

Model read_llama_like(const Settings& config, const Family& family) {
  Model model{.layers = read_layers(config, "num_hidden_layers"),
              .hidden = config.size("hidden_size"),
              .ffn = config.size("intermediate_size"),
              .heads = config.size("num_attention_heads"),
              .head_dim = config.integer("head_dim").value_or(family.head_dim),
              .gated_mlp = true,
              .mtp_layers = config.integer("num_nextn_predict_layers", 0).value_or(0)};
  model.kv_heads = family.may_omit_kv_heads || family.has_latent_attention
                       ? config.integer("num_key_value_heads").value_or(model.heads)
                       : config.size("num_key_value_heads");
  if (config.is_on("use_sliding_window")) {
    config.require("use_sliding_window")
        .refuse("and rankmesh does not model a window in only some layers",
                "set it to false for an upper bound on the time");
  }
  if (family.name == "mistral" || family.name == "mixtral" || family.name == "phi3")
    model.sliding_window = config.integer("sliding_window").value_or(0);
  if (family.has_latent_attention) {
    model.latent = {config.integer("q_lora_rank", 0).value_or(0), config.size("kv_lora_rank"),
                    config.size("qk_nope_head_dim"), config.size("qk_rope_head_dim"),
                    config.size("v_head_dim")};
  }
  if (family.mixture != Family::Mixture::kNone) {
    model.experts = read_experts(config, family.mixture, model);
    return model;
  }
  for (const char* name : {"num_experts", "num_local_experts", "n_routed_experts"}) {
    if (config.integer(name, 0) > 1)
      config.require(name).refuse("but " + family.name + " has no experts", "correct model_type");
  }
  return model;
}

}  // namespace

Model read_hugging_face_model(const Settings& config) {
  const Family& family = family_of(config);
  Model model = family.name == "gpt2" ? read_gpt2(config) : read_llama_like(config, family);
  model.vocab = config.size("vocab_size");
  model.tied_embeddings = config.boolean("tie_word_embeddings").value_or(family.ties_embeddings);
  return completed(std::move(model), config.where());
}

}  // namespace rankmesh::advisor
