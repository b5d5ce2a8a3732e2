#include "rankmesh/advisor/model_readers.h"

#include <algorithm>

#include <fmt/format.h>

namespace rankmesh::advisor {

bool is_hugging_face(const Settings& settings) {
  // Programs around Megatron have a `model_type` too.
  return settings.find("architectures") || settings.find("num_hidden_layers") ||
         (settings.find("model_type") && !settings.find("num_layers"));
}

int read_layers(const Settings& settings, const std::string& name) {
  constexpr int kMostLayers = 4096;
  const int layers = settings.size(name);
  if (layers > kMostLayers)
    settings.require(name).refuse(fmt::format("but the limit is {}", kMostLayers), "correct it");
  return layers;
}

Model completed(Model model, const SourceLocation& where) {
  const auto require = [&](bool holds, const std::string& problem) {
    if (!holds) throw SpecError(where, problem, "correct the model's sizes");
  };
  if (model.head_dim == 0 && !model.latent) {
    require(
        model.hidden % model.heads == 0,
        fmt::format("the {} heads do not divide the hidden size {}", model.heads, model.hidden));
    model.head_dim = model.hidden / model.heads;
  }
  require(model.heads % model.kv_heads == 0,
          fmt::format("the {} key-value heads do not divide the {} heads", model.kv_heads,
                      model.heads));
  if (const auto& experts = model.experts) {
    require(
        experts->top_k <= experts->count,
        fmt::format("each token chooses {} of only {} experts", experts->top_k, experts->count));
    if (std::ranges::count(experts->in_layer, true) == 0) model.experts.reset();
  }
  return model;
}

}  // namespace rankmesh::advisor
