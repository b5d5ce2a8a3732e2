#pragma once

#include <optional>
#include <string>

/// These exist in every build. If libtorch has no CUDA, not_built.cc defines them, and replaces the
/// rest of this folder.
namespace rankmesh::detail {

/// Returns the reason why this process cannot use NCCL, or nothing if it can.
std::optional<std::string> why_no_nccl();

/// Returns the number of GPUs that this process can see, which is 0 in a build without CUDA.
int visible_gpus();

}  // namespace rankmesh::detail
