// NVML, as far as libtorch asks. PyTorch's wheels do not bring its header.

#include "rankmesh/tests/simgpu/cuda/device.h"

namespace simgpu {
namespace {

constexpr int kNvmlSuccess = 0;
constexpr int kNvmlNotSupported = 3;

}  // namespace

extern "C" {

int nvmlInit() {
  return kNvmlSuccess;
}

int nvmlInit_v2() {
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

// The devices have neither NVLink nor a fabric, and do not know who uses them.

int nvmlDeviceGetNvLinkRemoteDeviceType() {
  return kNvmlNotSupported;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2() {
  return kNvmlNotSupported;
}

int nvmlDeviceGetGpuFabricInfoV() {
  return kNvmlNotSupported;
}

int nvmlDeviceGetComputeRunningProcesses() {
  return kNvmlNotSupported;
}

}  // extern "C"
}  // namespace simgpu
