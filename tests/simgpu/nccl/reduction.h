#pragma once

#include <nccl.h>

#include <array>
#include <cstddef>
#include <optional>
#include <span>

namespace simgpu {

/// What ncclRedOpCreatePreMulSum was given: a value, or where on the device to read it.
struct Factor {
  std::array<std::byte, sizeof(double)> value{};
  const void* on_device = nullptr;
};

/// Zero for a type that NCCL does not have.
std::size_t size_of(ncclDataType_t type);
bool can_reduce(ncclDataType_t type);

void multiply(std::span<std::byte> values, ncclDataType_t type, const Factor& factor);

/// Combines `parts`, which lie end to end and are each as long as `result`, in their order.
void reduce(std::span<const std::byte> parts, std::span<std::byte> result, ncclDataType_t type,
            ncclRedOp_t op);

}  // namespace simgpu
