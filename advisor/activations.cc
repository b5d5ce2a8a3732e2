#include "rankmesh/advisor/activations.h"

#include <algorithm>

namespace rankmesh::advisor {
namespace {

/// One half of a layer. `selected` is the part of `kept` that selective recomputation drops.
struct BlockActivations {
  double kept = 0;
  double selected = 0;
  double gradients = 0;
};

/// The bytes that a matrix product keeps for each element of its input.
double input_bytes(const Recipe& recipe) {
  return recipe.precision == Precision::kBf16 ? 2 : 1;
}

/// The block's input, its norm's output and its dropout mask.
double norm_activations(const Workload& workload, const Layout& layout) {
  const Recipe& recipe = workload.framework.recipe;
  // torchtitan's products keep the norm's output as it is after the all-gather.
  const double normed = workload.runs_on(Framework::Kind::kTorchtitan)
                            ? workload.tokens(layout)
                            : workload.own_tokens(layout);
  return workload.model.hidden * ((workload.own_tokens(layout) * (recipe.hidden_dropout ? 3 : 2)) +
                                  (normed * input_bytes(recipe)));
}

/// The bytes that an MLP keeps for each token and each unit of its width.
double mlp_bytes(const Workload& workload) {
  const Recipe& recipe = workload.framework.recipe;
  if (!workload.model.gated_mlp) return 2 + input_bytes(recipe);
  return (recipe.fused_activation ? 4 : 6) + input_bytes(recipe);
}

BlockActivations attention_activations(const Workload& workload, const Layout& layout) {
  const Model& model = workload.model;
  const Recipe& recipe = workload.framework.recipe;
  const double tokens = workload.tokens(layout) / layout.tp;
  const double qkv = 2 * tokens * model.qkv_width();
  const double output = 2 * tokens * model.heads * model.v_dim();
  BlockActivations block{.kept = norm_activations(workload, layout) + qkv + output,
                         .gradients = qkv + output};
  // The output is kept both as attention wrote it and as the projection reads it, if an all-to-all,
  // a transpose or a cast lies between the two.
  if (layout.cp > 1 || workload.runs_on(Framework::Kind::kNanotron) ||
      recipe.precision != Precision::kBf16)
    block.kept += output * input_bytes(recipe) / 2;
  if (const auto& latent = model.latent) {
    block.kept += 4 * workload.own_tokens(layout) * (latent->q_rank + latent->kv_rank);
    if (recipe.selection.latent_projection) block.selected += qkv;
  }
  if (!recipe.fused_attention) {
    const double scores = tokens * model.heads * workload.seq_length;
    const double kept = scores * (recipe.attention_dropout ? 5 : 2);
    block.kept += kept;
    block.gradients += 2 * scores;
    if (recipe.selection.attention) block.selected += kept;
  }
  return block;
}

BlockActivations dense_activations(const Workload& workload, const Layout& layout) {
  const double units = workload.tokens(layout) * workload.model.ffn / layout.tp;
  const double inner = units * mlp_bytes(workload);
  return {.kept = norm_activations(workload, layout) + inner,
          .selected = workload.framework.recipe.selection.dense_mlp ? inner : 0,
          .gradients = units * (workload.model.gated_mlp ? 4 : 2)};
}

BlockActivations expert_activations(const Workload& workload, const Layout& layout) {
  const Experts& experts = workload.model.experts.value();
  const Recipe& recipe = workload.framework.recipe;
  // An expert's etp ranks each see the tokens of all of them, and have a part of its width.
  const double inputs = dispatched_bytes(workload, layout) * layout.etp;
  const double routed = workload.own_tokens(layout) * experts.top_k * experts.ffn;
  const double shared = workload.tokens(layout) * experts.shared_ffn / layout.tp;
  return {.kept = norm_activations(workload, layout) + (inputs * input_bytes(recipe) / 2) +
                  ((routed + shared) * mlp_bytes(workload)),
          .selected = recipe.selection.expert_activation ? routed * input_bytes(recipe) : 0,
          .gradients = (3 * inputs) + (routed * (workload.model.gated_mlp ? 4 : 2))};
}

}  // namespace

double dispatched_bytes(const Workload& workload, const Layout& layout) {
  const Model& model = workload.model;
  return model.experts ? 2 * workload.own_tokens(layout) * model.experts->top_k * model.hidden : 0;
}

LayerActivations layer_activations(const Workload& workload, const Layout& layout,
                                   bool has_experts) {
  const BlockActivations attention = attention_activations(workload, layout);
  const BlockActivations mlp =
      has_experts ? expert_activations(workload, layout) : dense_activations(workload, layout);
  const double all = attention.kept + mlp.kept;
  const double input = 2 * workload.own_tokens(layout) * workload.model.hidden;
  // The MLP's activations are gone by the time that the backward pass reaches attention.
  const double gradients = (2 * workload.tokens(layout) * workload.model.hidden) +
                           std::max(mlp.gradients, attention.gradients - mlp.kept);
  if (layout.recompute == Recompute::kNone) return {all, gradients};
  if (layout.recompute == Recompute::kFull) return {input, all + gradients};
  if (workload.framework.recipe.selection.every_second_layer)
    return {(all + input) / 2, all + gradients};
  return {all - attention.selected - mlp.selected,
          std::max(attention.selected, mlp.selected) + gradients};
}

}  // namespace rankmesh::advisor
