#pragma once

#include <optional>
#include <vector>

namespace rankmesh::advisor {

/// Multi-head latent attention, as in DeepSeek-V2. The three dimensions are those of one head.
struct LatentAttention {
  int q_rank = 0;  ///< 0 if the queries are not compressed
  int kv_rank = 0;
  int qk_dim = 0;  ///< without the rotary part
  int rope_dim = 0;
  int v_dim = 0;
};

/// The mixture of experts that replaces the MLP in some or all of the layers.
struct Experts {
  int count = 0;
  int top_k = 0;
  int ffn = 0;
  int shared_ffn = 0;          ///< the width of all shared experts together
  std::vector<bool> in_layer;  ///< has an entry for each of the model's layers
};

/// The shape of a decoder-only transformer.
struct Model {
  int layers = 0;
  int hidden = 0;
  int ffn = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int vocab = 0;
  bool gated_mlp = false;
  bool tied_embeddings = false;
  /// Layers of multi-token prediction. Each is a copy of the last layer, with a pass of its own
  /// through the output head.
  int mtp_layers = 0;
  int sliding_window = 0;  ///< 0 if attention sees the whole sequence
  std::optional<LatentAttention> latent;
  std::optional<Experts> experts;

  [[nodiscard]] bool has_experts_in(int layer) const { return experts && experts->in_layer[layer]; }

  /// These return the width of one head's queries and keys, and of its values.
  [[nodiscard]] double qk_dim() const {
    return latent ? latent->qk_dim + latent->rope_dim : head_dim;
  }
  [[nodiscard]] double v_dim() const { return latent ? latent->v_dim : head_dim; }

  /// Returns the width of a token's queries, keys and values together.
  [[nodiscard]] double qkv_width() const {
    return (heads * qk_dim()) + ((latent ? heads : kv_heads) * (qk_dim() + v_dim()));
  }
};

}  // namespace rankmesh::advisor
