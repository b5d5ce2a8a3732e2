#pragma once

#include <string_view>

#include "rankmesh/topology/reader/document.h"

/// Recognises the keys that bear on a layout by the form of their names, whichever program they are
/// for. That lets `import` refuse such a key where no importer has read it. Names are normalized.
namespace rankmesh::cli {

/// A key's value, or the first of a flag's values, which are the items of its node.
const std::string& first_text(const detail::Node& value);

/// Such as `tensor_parallel_size`, `ulysses_degree`, `tp_size` or `tp`.
bool is_parallel_size(std::string_view name, const detail::Node& value);

/// Whether it changes the groups without being a size, as `enable_hetero` does, or holds flags
/// among which there is a size.
bool is_parallelism_option(std::string_view name, const detail::Node& value);

/// Whether it only repeats what other sizes give, as NeMo's `model_parallel_size` does for the
/// names of checkpoints.
bool is_derived_size(std::string_view section, std::string_view name, const detail::Node& value);

/// Whether the name says that the key is for an engine beside the model, as
/// `vllm_tensor_parallel_size` does.
bool is_for_another_engine(std::string_view name);

/// Whether `word` is one of the parts of `path`, between dots and underscores.
bool has_word(std::string_view path, std::string_view word);

}  // namespace rankmesh::cli
