#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "rankmesh/tests/simgpu/cuda/device.h"

namespace simgpu {

struct Region {
  std::size_t size;
  cudaMemoryType type;
  int device = current_device();
};

/// The memory that CUDA knows: the devices', and the host's that is pinned.
class Regions {
 public:
  void add(const void* start, Region region) {
    const std::scoped_lock lock(mutex_);
    by_start_[static_cast<const char*>(start)] = region;
  }

  std::optional<Region> remove(const void* start) {
    const std::scoped_lock lock(mutex_);
    const auto node = by_start_.extract(static_cast<const char*>(start));
    return node ? std::optional(node.mapped()) : std::nullopt;
  }

  Region around(const void* pointer) {
    const auto* address = static_cast<const char*>(pointer);
    const std::scoped_lock lock(mutex_);
    if (auto found = by_start_.upper_bound(address); found != by_start_.begin()) {
      const auto& [start, region] = *--found;
      if (address < start + region.size) return region;
    }
    return {0, cudaMemoryTypeUnregistered, cudaInvalidDeviceId};
  }

 private:
  std::mutex mutex_;
  std::map<const char*, Region> by_start_;
};

inline Regions& regions() {
  static auto& all = *new Regions;
  return all;
}

}  // namespace simgpu
