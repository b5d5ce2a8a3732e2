#pragma once

#include <optional>

#include <c10/core/Device.h>

#include "rankmesh/comm/backends/common/provider.h"

namespace rankmesh::detail {

/// Returns the type of device to use on this machine, from the spec and the device `given` to the
/// builder. It also writes the result into the spec, so that the ranks compare it at the
/// rendezvous. A `foreign` backend, which is one registered with torch, may use any type. Throws
/// SetupError if the choices conflict or the device is not available.
c10::DeviceType resolve_device(Spec& spec, std::optional<c10::Device> given, bool foreign);

/// Returns the spec's CPU backend. Throws SetupError if it is not available in this process.
BackendProvider cpu_backend_of(const Spec& spec);

/// Returns the index of a rank's GPU among the `visible` ones. A launcher may show each rank only
/// its own GPU, so the local rank cannot serve as the index directly.
inline int device_index(int local_rank, int visible) {
  return local_rank % visible;
}

/// Returns this rank's device of that type, and makes it the calling thread's current device.
/// Throws SetupError if none is visible.
c10::Device choose_device(c10::DeviceType type, std::optional<c10::Device> given, int local_rank);

}  // namespace rankmesh::detail
