#include "rankmesh/comm/backends/nccl/nccl.h"

namespace rankmesh::detail {

std::optional<std::string> why_no_nccl() {
  return "this rankmesh was built without NCCL; build it against a libtorch that has CUDA";
}

int visible_gpus() {
  return 0;
}

}  // namespace rankmesh::detail
