#pragma once

#include <string>

namespace rankmesh::cli {

/// The JSON Schema of a spec, for editors. It knows the keys and the forms of their values, and
/// none of the arithmetic.
std::string spec_schema();

}  // namespace rankmesh::cli
