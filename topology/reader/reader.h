#pragma once

#include "rankmesh/topology/reader/value_type.h"

namespace rankmesh::detail {

/// What parse_spec reads, from the same tables.
Form form_of_a_spec();

}  // namespace rankmesh::detail
