#include "rankmesh/comm/backends/registry.h"

namespace rankmesh::detail {

BackendProvider gloo_backend();
BackendProvider ipc_or_nccl_backend();
BackendProvider shm_or_gloo_backend();
[[gnu::weak]] BackendProvider mpi_backend();  // null unless the program links //:mpi

std::optional<BackendProvider> find_backend(std::string_view name) {
  if (name == "auto") return shm_or_gloo_backend();
  if (name == "gloo") return gloo_backend();
  if (name == "nccl") return ipc_or_nccl_backend();
  if (name == "mpi" && &mpi_backend != nullptr) return mpi_backend();
  return std::nullopt;
}

}  // namespace rankmesh::detail
