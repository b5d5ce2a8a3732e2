#pragma once

#include "rankmesh/groups/status/stack.h"

namespace rankmesh::python {

/// For the calling thread, which holds the GIL. The reader never takes that. Frames in files under
/// the `libraries` count as a library's.
detail::StackReader python_stack_reader(std::vector<std::string> libraries);

}  // namespace rankmesh::python
