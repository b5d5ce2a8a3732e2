#include "rankmesh/advisor/megatron_flags.h"

#include <numeric>

#include <fmt/format.h>

#include "rankmesh/topology/base/pipeline_layout.h"

namespace rankmesh::advisor {
namespace {

std::vector<int> layers_in_layout(const Setting& layout) {
  std::vector<int> layers = {0};
  for (const char letter : detail::unroll_pipeline_layout(layout.text, layout.key, layout.where)) {
    if (letter == '|') layers.push_back(0);
    if (letter == 't') ++layers.back();
  }
  return layers;
}

/// The stages in the middle share what the first and the last leave.
std::vector<int> layers_with_ends(std::optional<int> first, std::optional<int> last, int layers,
                                  const Layout& layout) {
  const int middle = layout.pp - (first ? 1 : 0) - (last ? 1 : 0);
  const int each = (layers - first.value_or(0) - last.value_or(0)) / std::max(1, middle);
  std::vector<int> chunks(static_cast<std::size_t>(layout.pp) * layout.vpp,
                          std::max(0, each) / layout.vpp);
  for (int round = 0; round < layout.vpp; ++round) {
    if (first) chunks[round * layout.pp] = *first / layout.vpp;
    if (last) chunks[((round + 1) * layout.pp) - 1] = *last / layout.vpp;
  }
  return chunks;
}

}  // namespace

Recipe read_megatron_recipe(const Settings& flags) {
  const std::string modules = flags.text("recompute_modules").value_or("core_attn");
  const auto selects = [&](const char* name) { return modules.find(name) != std::string::npos; };
  const bool loss_is_in_place =
      flags.is_on("cross_entropy_loss_fusion") && flags.text("cross_entropy_fusion_impl") == "te";
  return {.fused_attention = flags.text("attention_backend") != "unfused" &&
                             flags.text("transformer_impl") != "local",
          .attention_dropout = flags.number("attention_dropout") != 0,
          .hidden_dropout = flags.number("hidden_dropout") != 0,
          .fused_activation = !flags.is_on("no_bias_swiglu_fusion"),
          .fused_accumulation = !flags.is_on("no_gradient_accumulation_fusion"),
          .bytes_per_gradient = flags.is_on("grad_reduce_in_bf16") ? 2 : 4,
          .bytes_per_logit = loss_is_in_place ? 2 : 6,
          .cp_all_to_all = flags.text("cp_comm_type") == "a2a",
          .overlap_dp = flags.is_on("overlap_grad_reduce"),
          .overlap_tp = flags.is_on("tp_comm_overlap"),
          .overlap_ep = flags.is_on("overlap_moe_expert_parallel_comm"),
          .dispatch_by_domain = flags.text("moe_token_dispatcher_type") == "flex",
          .selection = {.attention = selects("core_attn"),
                        .dense_mlp = selects("mlp"),
                        .expert_activation = selects("moe_act"),
                        .latent_projection = selects("mla_up_proj")}};
}

std::optional<Pipeline> read_megatron_pipeline(const Settings& flags, const Model& model,
                                               Layout& layout) {
  const auto written = flags.find("pipeline_model_parallel_layout");
  const auto first = flags.integer("decoder_first_pipeline_num_layers", 0);
  const auto last = flags.integer("decoder_last_pipeline_num_layers", 0);
  if (layout.pp == 1 || (!written && !first && !last)) return std::nullopt;
  std::vector<int> layers =
      written ? layers_in_layout(*written) : layers_with_ends(first, last, model.layers, layout);
  if (std::ssize(layers) % layout.pp != 0 ||
      std::reduce(layers.begin(), layers.end()) != model.layers) {
    throw SpecError(flags.where(),
                    fmt::format("the flags do not assign the {} layers to the {} stages",
                                model.layers, layout.pp),
                    "correct the pipeline's layout, or the layers of its first and last stage");
  }
  layout.vpp = static_cast<int>(layers.size()) / layout.pp;
  return Pipeline(model, layout.pp, std::move(layers));
}

}  // namespace rankmesh::advisor
