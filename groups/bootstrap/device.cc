#include "rankmesh/groups/bootstrap/device.h"

#include <fmt/format.h>

#include "rankmesh/comm/backends/nccl/nccl.h"
#include "rankmesh/comm/backends/registry.h"
#include "rankmesh/comm/core/torch_private.h"
#include "rankmesh/control/errors.h"
#include "rankmesh/topology/base/spelling.h"

namespace rankmesh::detail {

c10::DeviceType resolve_device(Spec& spec, std::optional<c10::Device> given, bool foreign) {
  using Device = RuntimeSpec::Device;
  RuntimeSpec& runtime = spec.runtime;
  if (foreign) return given.value().type();
  if (runtime.backend && runtime.backend != "nccl" && runtime.backend != "gloo") {
    throw SetupError(
        fmt::format("{}: the backend {} is not built in, and only the Python package can use "
                    "backends that are registered with torch; in C++, choose nccl or gloo",
                    spec.where("runtime.backend").to_string(), quote(*runtime.backend)));
  }
  if (given && !given->is_cpu() && !given->is_cuda())
    throw SetupError("the built-in backends run only on cuda and cpu; to use " + given->str() +
                     ", set runtime.backend to a backend for that device");
  if (given) runtime.device = given->is_cuda() ? Device::kCuda : Device::kCpu;
  if (runtime.backend) {
    const Device needed = runtime.backend == "nccl" ? Device::kCuda : Device::kCpu;
    if (runtime.device != Device::kAuto && runtime.device != needed) {
      throw SetupError(
          fmt::format("{}: the backend {} does not run on the chosen device; leave out either the "
                      "backend or the device",
                      spec.where("runtime.backend").to_string(), *runtime.backend));
    }
    runtime.device = needed;
  }
  if (runtime.device == Device::kCpu) return c10::kCPU;

  const std::optional<std::string> why_not = why_no_nccl();
  if (why_not && runtime.device == Device::kCuda) {
    throw SetupError(fmt::format(
        "{}the device is cuda, but {}. To run without a GPU, use `device: auto` or `device: cpu`",
        given ? "" : spec.where("runtime.device").to_string() + ": ", *why_not));
  }
  if (given && given->index() >= visible_gpus())
    throw SetupError(fmt::format("the device is {}, but only {} GPUs are visible", given->str(),
                                 visible_gpus()));
  runtime.device = why_not ? Device::kCpu : Device::kCuda;
  return why_not ? c10::kCPU : c10::kCUDA;
}

BackendProvider cpu_backend_of(const Spec& spec) {
  const std::optional<BackendProvider> found = find_backend(name_of(spec.runtime.cpu_backend));
  if (found && !found->why_not) return *found;
  throw SetupError(fmt::format(
      "{}: {}, or leave cpu_backend out", spec.where("runtime.cpu_backend").to_string(),
      found ? *found->why_not
            : "this program has no MPI backend; link //:mpi, or build with RANKMESH_WITH_MPI=1"));
}

c10::Device choose_device(c10::DeviceType type, std::optional<c10::Device> given, int local_rank) {
  if (type == c10::kCPU) return c10::kCPU;
  const torch_private::DeviceApi devices(type);
  if (devices.deviceCount() == 0)
    throw SetupError("no " + c10::Device(type).str() + " device is visible");
  const auto own = static_cast<c10::DeviceIndex>(device_index(local_rank, devices.deviceCount()));
  const c10::Device device = given && given->has_index() ? *given : c10::Device(type, own);
  devices.setDevice(device);
  return device;
}

}  // namespace rankmesh::detail
