#pragma once

#include <string>
#include <vector>

#include "rankmesh/topology/reader/keys.h"

namespace rankmesh::detail {

/// Returns a reader for a mesh, which has Megatron's sizes, or `axes`, or a `preset` with its
/// sizes. The keys in `more` are allowed together with any of the three.
ValueReader mesh_section(MeshSpec& mesh, const Keys& more = {});

/// Returns whether this is one of Megatron's keys, `axes` or `preset`.
bool is_mesh_key(const std::string& spelling);

/// Parses a list of axes, written as `[tp, cp]` or as `tp-cp`, and normalizes their names.
Parser<std::vector<std::string>> as_axis_names();

}  // namespace rankmesh::detail
