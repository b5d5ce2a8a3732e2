#pragma once

#include "rankmesh/topology/reader/document.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// The document with one `KEY=VALUE` in force, such as "mesh.tp=4". The value is YAML, and replaces
/// the document's under any spelling of the key. An axis keeps its place, and a new one
/// comes last. Throws SpecError.
Node::Ptr with_overrides(Node::Ptr document, const Overrides& overrides);

/// The lines of $RANKMESH_SET, unless $RANKMESH_SPEC says that they are for another file.
Overrides inherited_overrides(const std::filesystem::path& file);

}  // namespace rankmesh::detail
