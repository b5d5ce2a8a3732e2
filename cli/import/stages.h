#pragma once

#include <optional>
#include <vector>

#include "rankmesh/cli/import/foreign_model.h"

/// Repeats the calculations by which Megatron derives the properties of a pipeline of `pp` ranks
/// from its other arguments.
namespace rankmesh::cli {

/// Returns vpp, or nothing if no argument gives it. Throws SpecError if two arguments disagree.
std::optional<Derived<int>> virtual_stages(const ForeignModel& model, int pp);

/// Returns the stages that hold a copy of the embedding, as pretrain_gpt.py chooses them. Returns
/// nothing if they are the default ones, the first and the last.
std::optional<Derived<std::vector<int>>> embedding_stages(const ForeignModel& model, int pp);

}  // namespace rankmesh::cli
