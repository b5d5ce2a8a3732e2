// This replaces the rest of the folder if libtorch has no CUDA.

#include "rankmesh/comm/backends/common/provider.h"
#include "rankmesh/comm/backends/nccl/nccl.h"

namespace rankmesh::detail {

BackendProvider ipc_or_nccl_backend() {
  return {.why_not = why_no_nccl()};
}

}  // namespace rankmesh::detail
