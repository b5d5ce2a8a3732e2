#pragma once

#include <string>

#include "rankmesh/topology/spec/document.h"

namespace rankmesh::detail {

/// The document with one `KEY=VALUE` in force, such as "mesh.tp=4". The value is YAML, and replaces
/// the document's under any spelling of the key. Throws SpecError.
Node::Ptr with_override(const Node::Ptr& document, const std::string& assignment);

}  // namespace rankmesh::detail
