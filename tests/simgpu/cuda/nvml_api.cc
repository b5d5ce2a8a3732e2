// NVML, as far as libtorch asks. PyTorch's wheels do not bring its header.

#include <array>
#include <cstdint>
#include <cstdlib>
#include <string>

#include "rankmesh/tests/simgpu/cuda/device.h"

namespace simgpu {
namespace {

constexpr int kNvmlSuccess = 0;
constexpr int kNvmlNotSupported = 3;

/// How every version of nvmlGpuFabricInfoV_t begins.
struct FabricInfo {
  unsigned version;
  std::array<std::uint8_t, 16> cluster_uuid;
  int status;
  unsigned clique_id;
  std::uint8_t state;
};

/// How every version of nvmlPlatformInfo_t begins.
struct PlatformInfo {
  unsigned version;
  std::array<char, 16> ib_guid;
  std::array<char, 16> chassis_serial_number;
};

}  // namespace

extern "C" {

int nvmlInit() {
  return kNvmlSuccess;
}

int nvmlInit_v2() {
  return kNvmlSuccess;
}

int nvmlShutdown() {
  return kNvmlSuccess;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned /*index*/, void** device) {
  *device = nullptr;
  return kNvmlSuccess;
}

/// $SIMGPU_CLIQUE puts the machine into that clique of a fabric. Clique 0 stands for a host whose
/// NVSwitches reach no other, where the cluster's UUID is zero.
int nvmlDeviceGetGpuFabricInfoV(void* /*device*/, FabricInfo* info) {
  constexpr std::uint8_t kCompleted = 3;
  const char* given = std::getenv("SIMGPU_CLIQUE");
  if (given == nullptr) return kNvmlNotSupported;
  const auto clique = static_cast<unsigned>(std::stoi(given));
  *info = {
      info->version, {static_cast<std::uint8_t>(clique != 0)}, kNvmlSuccess, clique, kCompleted};
  return kNvmlSuccess;
}

/// $SIMGPU_RACK is the serial number of the machine's rack.
int nvmlDeviceGetPlatformInfo(void* /*device*/, PlatformInfo* info) {
  const char* given = std::getenv("SIMGPU_RACK");
  if (given == nullptr) return kNvmlNotSupported;
  std::string(given).copy(info->chassis_serial_number.data(), info->chassis_serial_number.size());
  return kNvmlSuccess;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = machine_devices();
  return kNvmlSuccess;
}

int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  return cudaDriverGetVersion(version);
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* /*bus*/, void** device) {
  *device = nullptr;
  return kNvmlSuccess;
}

// The devices have no NVLink, and do not know who uses them.

int nvmlDeviceGetNvLinkRemoteDeviceType() {
  return kNvmlNotSupported;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2() {
  return kNvmlNotSupported;
}

int nvmlDeviceGetComputeRunningProcesses() {
  return kNvmlNotSupported;
}

}  // extern "C"
}  // namespace simgpu
