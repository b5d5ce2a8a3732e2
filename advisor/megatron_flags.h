#pragma once

#include <optional>

#include "rankmesh/advisor/pipeline.h"
#include "rankmesh/advisor/settings.h"

/// Reads how a run of Megatron was configured from its flags. A flag that is absent has Megatron's
/// default.
namespace rankmesh::advisor {

/// Returns the recipe, apart from its precision and sequence parallelism.
Recipe read_megatron_recipe(const Settings& flags);

/// Returns the pipeline if the flags assign layers to stages themselves, and then sets
/// `layout.vpp`. Throws SpecError if they do not assign every layer exactly once.
std::optional<Pipeline> read_megatron_pipeline(const Settings& flags, const Model& model,
                                               Layout& layout);

}  // namespace rankmesh::advisor
