#pragma once

#include "rankmesh/topology/reader/document.h"
#include "rankmesh/topology/spec.h"

namespace rankmesh::detail {

/// Returns `document` with each `KEY=VALUE` applied in turn, such as "mesh.tp=4". The value is
/// YAML, and replaces the document's value under any spelling of the key. An existing axis keeps
/// its position, and a new axis is added last. Throws SpecError if an assignment is malformed.
Node::Ptr with_overrides(Node::Ptr document, const Overrides& overrides);

/// Returns the lines of $RANKMESH_SET. Returns none if $RANKMESH_SPEC names a file other than
/// `file`, since they are then meant for that one.
Overrides inherited_overrides(const std::filesystem::path& file);

}  // namespace rankmesh::detail
