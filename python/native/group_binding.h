#pragma once

#include "rankmesh/comm/group.h"

namespace rankmesh::python {

/// Each operation is bound once. Where `starts` is set, it returns a Pending and does not wait.
struct BoundGroup {
  Group group;
  bool starts = false;
};

}  // namespace rankmesh::python
