#pragma once

#include <string_view>

#include "rankmesh/topology/reader/document.h"

/// Recognises the keys that affect a job's groups from the patterns of their names, whichever
/// program they are for. This lets `import` refuse such a key if no importer has read it. All names
/// passed to these functions must be normalized.
namespace rankmesh::cli {

/// Returns a key's value or, for a flag, the first of its values. A flag's values are the items of
/// its node.
const std::string& first_text(const detail::Node& value);

/// Returns whether the key looks like a parallel size, such as `tensor_parallel_size`,
/// `ulysses_degree`, `tp_size` or `tp`.
bool is_parallel_size(std::string_view name, const detail::Node& value);

/// Returns whether the key changes the groups without being a size, as `enable_hetero` does, or
/// holds command-line flags that include a size.
bool is_parallelism_option(std::string_view name, const detail::Node& value);

/// Returns whether the key only repeats what follows from other sizes. NeMo's `model_parallel_size`
/// does that, for use in the names of checkpoints.
bool is_derived_size(std::string_view section, std::string_view name, const detail::Node& value);

/// Returns whether the name shows that the key is for an inference engine and not for the model, as
/// `vllm_tensor_parallel_size` does.
bool is_for_another_engine(std::string_view name);

/// Returns whether `word` is one of the parts of `path`, when that is split at dots and
/// underscores.
bool has_word(std::string_view path, std::string_view word);

}  // namespace rankmesh::cli
