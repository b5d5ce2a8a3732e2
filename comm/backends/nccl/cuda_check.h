#pragma once

#include <c10/cuda/CUDAException.h>

namespace rankmesh::detail {

/// Throws as C10_CUDA_CHECK does. That macro calls into libtorch even after a success, and this
/// does not.
inline void check_cuda(cudaError_t result) {
  if (result != cudaSuccess) [[unlikely]]
    C10_CUDA_CHECK(result);
}

}  // namespace rankmesh::detail
