#include "rankmesh/groups/bootstrap/site.h"

#include <dlfcn.h>

#include <array>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <cstdlib>

#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "rankmesh/control/errors.h"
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

/// NVML's nvmlPlatformInfo_v2_t.
struct PlatformInfo {
  std::uint32_t version = sizeof(PlatformInfo) | (2U << 24U);
  std::array<std::uint8_t, 16> ib_guid{};
  std::array<std::uint8_t, 16> chassis_serial_number{};
  std::array<std::uint8_t, 5> position{};
};

/// Reads one of NCCL's numeric variables as NCCL does, which ignores a value that is not a number.
std::int64_t nccl_variable(const Getenv& getenv, const std::string& name, std::int64_t otherwise) {
  const std::string text = getenv(name).value_or("");
  char* end = nullptr;
  errno = 0;
  const std::int64_t value = std::strtoll(text.c_str(), &end, 0);
  return end == text.c_str() || errno != 0 ? otherwise : value;
}

/// Calls an NVML function by name. A driver that is too old to have the function has no fabric
/// either, so that counts as a failure.
template <typename... Arguments>
bool nvml_succeeds(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr && function(arguments...) == 0;
}

/// Returns the fabric as "UUID.clique", which is how Kubernetes labels it. The result is empty if
/// there is no fabric, and nothing if NVML cannot be asked. It finds the fabric as NCCL does, with
/// NCCL's variables. All GPUs of a host share one fabric.
std::optional<std::string> fabric_of_first_gpu(const Getenv& getenv) {
  constexpr int kUnset = -1;
  constexpr int kCliqueOfRack = -2;
  if (nccl_variable(getenv, "NCCL_MNNVL_ENABLE", kUnset) == 0) return "";
  void* nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NODELETE);
  if (nvml == nullptr || !nvml_succeeds(nvml, "nvmlInit_v2")) return std::nullopt;
  const auto shut_down = c10::make_scope_exit([&] { nvml_succeeds(nvml, "nvmlShutdown"); });
  void* device = nullptr;
  FabricInfo fabric;
  if (!nvml_succeeds(nvml, "nvmlDeviceGetHandleByIndex_v2", 0U, &device) ||
      !nvml_succeeds(nvml, "nvmlDeviceGetGpuFabricInfoV", device, &fabric) ||
      fabric.state != FabricInfo::kCompleted || fabric.status != 0)
    return "";
  if (const std::int64_t uuid = nccl_variable(getenv, "NCCL_MNNVL_UUID", kUnset); uuid != kUnset)
    fabric.cluster_uuid = std::bit_cast<decltype(fabric.cluster_uuid)>(std::array{uuid, uuid});
  if (fabric.cluster_uuid == FabricInfo().cluster_uuid) return "";

  const std::int64_t chosen = nccl_variable(getenv, "NCCL_MNNVL_CLIQUE_ID", kUnset);
  std::string clique = std::to_string(chosen == kUnset ? fabric.clique_id : chosen);
  if (chosen == kCliqueOfRack) {
    PlatformInfo platform;
    if (!nvml_succeeds(nvml, "nvmlDeviceGetPlatformInfo", device, &platform)) {
      throw SetupError(
          "NCCL_MNNVL_CLIQUE_ID=-2 asks for one NVLink domain for each rack, but the driver does "
          "not "
          "report this host's rack; unset the variable, or give it a clique's number");
    }
    clique = fmt::format("{:02x}", fmt::join(platform.chassis_serial_number, ""));
  }
  return fmt::format("{:02x}.{}", fmt::join(fabric.cluster_uuid, ""), clique);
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
  // On GPUs without a fabric, Slurm's blocks describe something else, such as InfiniBand.
  const std::optional<std::string> fabric = has_gpu ? fabric_of_first_gpu(getenv) : std::nullopt;
  return fabric ? *fabric : slurm_block(getenv);
}

}  // namespace rankmesh::detail
