#pragma once

#include "rankmesh/groups/status/stack.h"

namespace rankmesh::python {

/// Returns a function that reads the Python stack of the calling thread, which must hold the GIL.
/// The function itself never takes the GIL. It marks a frame as library code if its file is under
/// one of the folders in `libraries`. A relative path is taken to start in the current folder.
detail::StackReader python_stack_reader(std::vector<std::string> libraries);

/// Is like python_stack_reader(), except while the calling thread runs none of the program's own
/// code. It then reads the oldest thread that does. Ray Train, for example, builds a worker's
/// groups on one thread and trains on another.
detail::StackReader program_stack_reader(std::vector<std::string> libraries);

}  // namespace rankmesh::python
