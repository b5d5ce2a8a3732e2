#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "rankmesh/topology/spec.h"

namespace rankmesh::cli {

/// The text of a valid spec with the layout of a Megatron, NeMo or Megatron-Bridge YAML file, and
/// then `overrides`. Throws SpecError rather than guess.
std::string import_spec(const std::filesystem::path& file, std::optional<int> world_size,
                        const Overrides& overrides);

}  // namespace rankmesh::cli
