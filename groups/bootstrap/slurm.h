#pragma once

#include <string>

namespace rankmesh::detail {

/// The first host of a Slurm node list such as "gpu[001,003-004],spare", without `scontrol`. Throws
/// SetupError if it is malformed.
std::string first_host(const std::string& node_list);

}  // namespace rankmesh::detail
