#pragma once

#include "rankmesh/topology/reader/value_type.h"

namespace rankmesh::detail {

/// What parse_spec reads, from the same tables.
ValueType spec_value_type();

}  // namespace rankmesh::detail
