#include "rankmesh/comm/backends/common/provider.h"
#include "rankmesh/comm/backends/nccl/nccl.h"

namespace rankmesh::detail {
namespace {

constexpr const char* kNotBuilt =
    "this rankmesh was built without NCCL; build it against a libtorch that has CUDA";

}  // namespace

std::optional<std::string> why_no_nccl() {
  return kNotBuilt;
}

int visible_gpus() {
  return 0;
}

BackendProvider nccl_backend() {
  return {.why_not = kNotBuilt};
}

}  // namespace rankmesh::detail
