#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace rankmesh::detail {

/// Lets the process group of a CPU group take CUDA tensors too, as torch's Gloo groups do. Such a
/// call blocks the host while it copies the tensors from the GPU, and copies the results back
/// before it counts as finished. Calling this again does nothing.
void accept_cuda_tensors(const c10::intrusive_ptr<c10d::ProcessGroup>& group);

}  // namespace rankmesh::detail
