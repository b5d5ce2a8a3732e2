#pragma once

#include <optional>
#include <vector>

#include "rankmesh/cli/import/foreign_model.h"

/// What Megatron works out about a pipeline of `pp` ranks from its other arguments.
namespace rankmesh::cli {

template <typename T>
struct Derived {
  T value;
  ForeignModel::Argument from;
};

std::optional<Derived<int>> virtual_stages(const ForeignModel& model, int pp);

/// Those that have a copy of the embedding, as pretrain_gpt.py chooses them. Nothing, for the first
/// and the last.
std::optional<Derived<std::vector<int>>> embedding_stages(const ForeignModel& model, int pp);

}  // namespace rankmesh::cli
