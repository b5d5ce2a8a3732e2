#pragma once

#include "rankmesh/advisor/model.h"
#include "rankmesh/advisor/settings.h"

/// Every reader throws SpecError for a model that Model cannot describe, and for one whose sizes
/// are missing or contradict one another.
namespace rankmesh::advisor {

/// Returns whether the settings are a Hugging Face config.json, and not Megatron's arguments.
bool is_hugging_face(const Settings& settings);

Model read_hugging_face_model(const Settings& config);

/// Reads the model from Megatron's arguments, or from the fields of its TransformerConfig.
Model read_megatron_model(const Settings& arguments);

/// Reads only what Megatron's arguments say about the heads' width, latent attention, multi-token
/// prediction, shared experts and the layers that have experts.
void read_megatron_variants(const Settings& arguments, Model& model);

/// Returns the `ffn` that Megatron gives a model by default.
int megatron_default_ffn(const Model& model);

/// Reads the number of layers from the setting called `name`, and refuses an absurd one.
int read_layers(const Settings& settings, const std::string& name);

/// The last step of every reader. If `head_dim` is 0, it sets it from the hidden size.
Model completed(Model model, const SourceLocation& where);

inline Model read_model(const Settings& settings) {
  return is_hugging_face(settings) ? read_hugging_face_model(settings)
                                   : read_megatron_model(settings);
}

}  // namespace rankmesh::advisor
