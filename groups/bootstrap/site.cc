#include "rankmesh/groups/bootstrap/site.h"

#include <dlfcn.h>

#include <array>
#include <cstdint>

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/control/network.h"

namespace rankmesh::detail {
namespace {

/// NVML's nvmlGpuFabricInfo_v2_t. PyTorch's wheels do not bring the header.
struct FabricInfo {
  static constexpr std::uint8_t kCompleted = 3;

  std::uint32_t version = sizeof(FabricInfo) | (2U << 24U);
  std::array<std::uint8_t, 16> cluster_uuid{};
  std::int32_t status = 0;
  std::uint32_t clique_id = 0;
  std::uint8_t state = 0;
  std::uint32_t health_mask = 0;
};

/// Calls an NVML function by name. A driver that is too old to have the function has no fabric
/// either, so that counts as a failure.
template <typename... Arguments>
bool nvml_succeeds(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr && function(arguments...) == 0;
}

/// Returns the fabric as "UUID.clique", which is how Kubernetes labels it, or an empty string. It
/// tests for a fabric as NCCL does. All GPUs of a host share one fabric.
std::string fabric_of_first_gpu() {
  void* nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NODELETE);
  if (nvml == nullptr || !nvml_succeeds(nvml, "nvmlInit_v2")) return "";
  const auto shut_down = c10::make_scope_exit([&] { nvml_succeeds(nvml, "nvmlShutdown"); });
  void* device = nullptr;
  FabricInfo fabric;
  if (!nvml_succeeds(nvml, "nvmlDeviceGetHandleByIndex_v2", 0U, &device) ||
      !nvml_succeeds(nvml, "nvmlDeviceGetGpuFabricInfoV", device, &fabric) ||
      fabric.state != FabricInfo::kCompleted || fabric.status != 0 ||
      fabric.cluster_uuid == FabricInfo().cluster_uuid)
    return "";
  return fmt::format("{:02x}.{}", fmt::join(fabric.cluster_uuid, ""), fabric.clique_id);
}

/// Returns the node's block. With Slurm's topology/block plugin, a node's address is BLOCK.NODE.
/// The switches of a tree topology are not NVLink domains, so they are ignored.
std::string slurm_block(const Getenv& getenv) {
  if (getenv("SLURM_TOPOLOGY_ADDR_PATTERN") != "block.node") return "";
  const std::string address = getenv("SLURM_TOPOLOGY_ADDR").value_or("");
  return address.substr(0, address.find('.'));
}

}  // namespace

std::string own_host(const Getenv& getenv) {
  return getenv("RANKMESH_HOST").value_or(host_name());
}

std::string own_domain(bool has_gpu, const Getenv& getenv) {
  if (const auto named = getenv("RANKMESH_DOMAIN")) return *named;
  const std::string fabric = has_gpu ? fabric_of_first_gpu() : "";
  return fabric.empty() ? slurm_block(getenv) : fabric;
}

}  // namespace rankmesh::detail
