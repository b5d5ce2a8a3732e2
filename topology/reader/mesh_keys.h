#pragma once

#include <string>
#include <vector>

#include "rankmesh/topology/reader/keys.h"

namespace rankmesh::detail {

/// Megatron's sizes, or `axes`, or a `preset` and its sizes; and beside any of them, `more`.
ValueReader mesh_section(MeshSpec& mesh, const Keys& more = {});

/// Whether a mesh without a preset's sizes may have that key.
bool is_mesh_key(const std::string& spelling);

/// `[tp, cp]` or `tp-cp`, normalized.
Parser<std::vector<std::string>> as_axis_names();

}  // namespace rankmesh::detail
