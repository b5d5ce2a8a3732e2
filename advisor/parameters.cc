#include "rankmesh/advisor/parameters.h"

#include <cmath>

namespace rankmesh::advisor {

LocalWeights::LocalWeights(const Workload& workload, const Layout& layout)
    : model_(workload.model) {
  const double hidden = model_.hidden;
  const double heads = static_cast<double>(model_.heads) / layout.tp;
  attention = (2 * hidden) + (heads * model_.v_dim() * hidden);
  if (const auto& latent = model_.latent) {
    // Every tensor-parallel rank has the whole of the two compressing projections.
    attention += hidden * (latent->q_rank + latent->kv_rank + latent->rope_dim);
    attention += heads * model_.qk_dim() * (latent->q_rank > 0 ? latent->q_rank : hidden);
    attention += heads * (latent->qk_dim + latent->v_dim) * latent->kv_rank;
  } else {
    attention += hidden * model_.qkv_width() / layout.tp;
  }
  const double per_unit = (model_.gated_mlp ? 3 : 2) * hidden;
  dense_mlp = per_unit * model_.ffn / layout.tp;
  if (const auto& experts = model_.experts) {
    shared_experts = (per_unit * experts->shared_ffn / layout.tp) + (hidden * experts->count);
    one_expert = per_unit * experts->ffn / layout.etp;
    local_experts = static_cast<double>(experts->count) / layout.ep;
  }
  const double multiple = workload.runs_on(Framework::Kind::kMegatron) ? 128 : 1;
  vocab = std::ceil(model_.vocab / (multiple * layout.tp)) * multiple;
  embedding = vocab * hidden;
}

Parameters LocalWeights::of(const Blocks& blocks) const {
  // Multi-token prediction embeds tokens too, so its stage has a copy of the embedding.
  const bool embeds = blocks.embeddings > 0 || blocks.heads > 1;
  const bool has_head = blocks.heads > 0 && !(embeds && model_.tied_embeddings);
  return {.dense = (blocks.layers() * attention) + (blocks.dense_layers * dense_mlp) +
                   (blocks.expert_layers * shared_experts) + (embeds ? embedding : 0) +
                   (has_head ? embedding : 0),
          .experts = blocks.expert_layers * local_experts * one_expert};
}

double count_parameters(const Model& model) {
  // This framework does not pad the vocabulary.
  const Workload whole{.model = model, .framework = {.kind = Framework::Kind::kTorchtitan}};
  return LocalWeights(whole, {}).of(Pipeline::of(whole, 1, 1).stages().front()).total();
}

}  // namespace rankmesh::advisor
