#include "rankmesh/comm/backends/nccl.h"
#include "rankmesh/comm/errors.h"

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

Transport nccl_transport(const std::optional<StoreClient>& /*store*/, const GroupInfo& /*world*/) {
  throw SetupError(kNotBuilt);
}

void dump_nccl_flight_recorder(const GroupInfo& /*world*/) {}

}  // namespace rankmesh::detail
