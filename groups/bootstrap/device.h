#pragma once

#include <optional>

#include <c10/core/Device.h>

#include "rankmesh/comm/backends/common/provider.h"

namespace rankmesh::detail {

/// The kind of device that the spec, and the builder's `given` one, come to on this machine. Writes
/// it into the spec, so that the ranks compare it. A `foreign` backend may have any. Throws
/// SetupError.
c10::DeviceType resolve_device(Spec& spec, std::optional<c10::Device> given, bool foreign);

/// Throws SetupError if this process cannot have it.
BackendProvider cpu_backend_of(const Spec& spec);

/// A launcher may show each rank only its own GPU, so the local rank alone is no index.
inline int device_index(int local_rank, int visible) {
  return local_rank % visible;
}

/// This rank's device of that kind, which becomes the calling thread's current one.
c10::Device choose_device(c10::DeviceType type, std::optional<c10::Device> given, int local_rank);

}  // namespace rankmesh::detail
