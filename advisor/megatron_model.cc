#include <algorithm>
#include <regex>

#include <fmt/format.h>

#include "rankmesh/advisor/model_readers.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::advisor {
namespace {

void refuse_other_architectures(const Settings& arguments) {
  for (const char* name :
       {"hybrid_layer_pattern", "hybrid_override_pattern", "is_hybrid_model",
        "hybrid_attention_ratio", "experimental_attention_variant", "linear_attention_type",
        "decoder_num_layers", "moe_latent_size", "window_size", "heterogeneous_layers_config_path",
        "vision_model_type", "bert_no_binary_head", "attention_output_gate"}) {
    const std::string value = detail::normalize(arguments.text(name).value_or("false"));
    if (value == "false" || value == "0" || value == "0.0") continue;
    arguments.require(name).refuse(
        "and rankmesh cannot predict such a model",
        "give a decoder with full attention, and with an MLP or experts in each layer");
  }
}

/// Expands a Python expression of lists, such as ([0]*3+[1]*58), to a string of its digits. A plain
/// list is accepted too. Returns nothing if the text is neither, or gives more than `limit` digits.
std::optional<std::string> expand_list(std::string text, std::size_t limit) {
  constexpr std::size_t kLongestText = 1 << 13;
  if (text.size() > kLongestText) return std::nullopt;
  std::erase_if(text, [](char each) { return each == ' ' || each == ','; });
  static const std::regex kInnermost(R"([\[(]([01+]*)[\])](?:\*(\d{1,4}))?)");
  for (std::smatch match; std::regex_search(text, match, kInnermost);) {
    const int times = match[2].matched ? std::stoi(match[2]) : 1;
    const std::string digits = detail::replaced(match[1].str(), '+', "");
    if ((digits.size() * times) + text.size() > kLongestText + limit) return std::nullopt;
    std::string repeated;
    for (int time = 0; time < times; ++time) repeated += digits;
    text = match.prefix().str() + repeated + "+" + match.suffix().str();
  }
  std::erase(text, '+');
  if (text.find_first_not_of("01") != std::string::npos) return std::nullopt;
  return text;
}

std::vector<bool> read_expert_layers(const Settings& arguments, int layers) {
  const auto pattern = arguments.find("moe_layer_freq");
  std::vector<bool> in_layer(layers);
  if (!pattern || pattern->text.find_first_of("[ ") == std::string::npos) {
    const int step = arguments.integer("moe_layer_freq").value_or(1);
    for (int layer = 0; layer < layers; layer += step) in_layer[layer] = true;
    return in_layer;
  }
  const auto digits = expand_list(pattern->text, layers);
  if (!digits || std::ssize(*digits) != layers) {
    pattern->refuse(fmt::format("which is not a list of 0 or 1 for each of the {} layers", layers),
                    "write it as Megatron does, such as ([0]*3+[1]*58)");
  }
  for (int layer = 0; layer < layers; ++layer) in_layer[layer] = (*digits)[layer] == '1';
  return in_layer;
}

int read_vocab(const Settings& arguments) {
  for (const char* name : {"padded_vocab_size", "vocab_size"}) {
    if (const auto size = arguments.integer(name)) return *size;
  }
  throw SpecError(arguments.where(), "the vocabulary's size is missing, and no tokenizer is read",
                  "add vocab_size to the file, or --vocab-size to the flags");
}

}  // namespace

int megatron_default_ffn(const Model& model) {
  return model.gated_mlp ? 8 * model.hidden / 3 / 64 * 64 : 4 * model.hidden;
}

void read_megatron_variants(const Settings& arguments, Model& model) {
  model.head_dim = arguments.integer("kv_channels").value_or(model.head_dim);
  model.mtp_layers = arguments.integer("mtp_num_layers", 0).value_or(0);
  if (arguments.is_on("multi_latent_attention")) {
    model.latent = {arguments.integer("q_lora_rank").value_or(0),
                    arguments.integer("kv_lora_rank").value_or(32),
                    arguments.integer("qk_head_dim").value_or(128),
                    arguments.integer("qk_pos_emb_head_dim").value_or(64),
                    arguments.integer("v_head_dim").value_or(128)};
  }
  if (auto& experts = model.experts) {
    experts->shared_ffn = arguments.integer("moe_shared_expert_intermediate_size", 0).value_or(0);
    experts->in_layer = read_expert_layers(arguments, model.layers);
  }
}

Model read_megatron_model(const Settings& arguments) {
  if (!arguments.find("num_layers")) {
    throw SpecError(arguments.where(),
                    "found no model: neither Hugging Face's model_type nor Megatron's num_layers",
                    "give a config.json, or Megatron's arguments with the model's sizes");
  }
  refuse_other_architectures(arguments);
  Model model{
      .layers = read_layers(arguments, "num_layers"),
      .hidden = arguments.size("hidden_size"),
      .heads = arguments.size("num_attention_heads"),
      .vocab = read_vocab(arguments),
      .gated_mlp = arguments.is_on("swiglu") || arguments.is_on("quick_geglu") ||
                   arguments.is_on("gated_linear_unit") ||
                   arguments.text("activation").value_or("").ends_with("glu"),
      .tied_embeddings = arguments.boolean("share_embeddings_and_output_weights")
                             .value_or(!arguments.is_on("untie_embeddings_and_output_weights"))};
  model.ffn = arguments.integer("ffn_hidden_size").value_or(megatron_default_ffn(model));

  // The flag --num-query-groups counts only with its switch, but a TransformerConfig has no switch.
  const auto groups = arguments.find("num_query_groups");
  const bool is_grouped =
      arguments.boolean("group_query_attention").value_or(groups && !groups->key.starts_with('-'));
  model.kv_heads = is_grouped ? arguments.integer("num_query_groups").value_or(1) : model.heads;

  for (const char* name : {"num_experts", "num_moe_experts"}) {
    if (const auto count = arguments.integer(name, 0); count > 0) {
      model.experts = {.count = *count,
                       .top_k = arguments.integer("moe_router_topk").value_or(2),
                       .ffn = arguments.integer("moe_ffn_hidden_size").value_or(model.ffn)};
    }
  }
  read_megatron_variants(arguments, model);
  return completed(std::move(model), arguments.where());
}

}  // namespace rankmesh::advisor
