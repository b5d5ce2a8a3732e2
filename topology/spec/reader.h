#pragma once

#include "rankmesh/topology/spec/form.h"

namespace rankmesh::detail {

/// What parse_spec reads, from the same tables.
Form form_of_a_spec();

}  // namespace rankmesh::detail
