#pragma once

#include <optional>
#include <string>

/// The build links not_built.cc in place of the rest where libtorch has no CUDA.
namespace rankmesh::detail {

/// Why this process cannot use NCCL, if it cannot.
std::optional<std::string> why_no_nccl();

int visible_gpus();

}  // namespace rankmesh::detail
