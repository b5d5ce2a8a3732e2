#pragma once

#include <c10/cuda/CUDAException.h>

namespace rankmesh::detail {

/// C10_CUDA_CHECK, which is a call into libtorch even after a success.
inline void check_cuda(cudaError_t result) {
  if (result != cudaSuccess) [[unlikely]]
    C10_CUDA_CHECK(result);
}

}  // namespace rankmesh::detail
