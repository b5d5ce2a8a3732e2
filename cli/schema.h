#pragma once

#include <string>

namespace rankmesh::cli {

/// Returns the JSON Schema of a spec, for editors. It checks the keys and the types of their
/// values, but not whether the sizes fit together.
std::string spec_schema();

}  // namespace rankmesh::cli
