#include "rankmesh/comm/backends/backend.h"

namespace rankmesh::detail {

Backend gloo_backend();
Backend nccl_backend();
Backend shm_or_gloo_backend();
[[gnu::weak]] Backend mpi_backend();  // null unless the program links //:mpi

std::optional<Backend> find_backend(std::string_view name) {
  if (name == "auto") return shm_or_gloo_backend();
  if (name == "gloo") return gloo_backend();
  if (name == "nccl") return nccl_backend();
  if (name == "mpi" && &mpi_backend != nullptr) return mpi_backend();
  return std::nullopt;
}

}  // namespace rankmesh::detail
