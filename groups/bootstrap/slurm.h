#pragma once

#include <string>

namespace rankmesh::detail {

/// Returns the first host of a Slurm node list such as "gpu[001,003-004],spare", without running
/// `scontrol`. Throws SetupError if the list is malformed.
std::string first_host(const std::string& node_list);

}  // namespace rankmesh::detail
