#include "rankmesh/tests/simgpu/nccl/reduction.h"

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

namespace simgpu {
namespace {

/// Calls `use` with a zero of the type. False if it has no arithmetic.
template <typename Use>
bool with_type(ncclDataType_t type, const Use& use) {
  const auto when = [&](ncclDataType_t candidate, auto zero) {
    if (type == candidate) use(zero);
    return type == candidate;
  };
  return when(ncclInt8, std::int8_t()) || when(ncclUint8, std::uint8_t()) ||
         when(ncclInt32, std::int32_t()) || when(ncclUint32, std::uint32_t()) ||
         when(ncclInt64, std::int64_t()) || when(ncclUint64, std::uint64_t()) ||
         when(ncclFloat16, c10::Half()) || when(ncclBfloat16, c10::BFloat16()) ||
         when(ncclFloat32, float()) || when(ncclFloat64, double());
}

/// Integers wrap around.
template <typename T>
using Arithmetic = std::conditional_t<std::is_integral_v<T>, std::uint64_t, double>;

template <typename T>
T combine(T first, T second, ncclRedOp_t op) {
  if (op == ncclMin) return second < first ? second : first;
  if (op == ncclMax) return first < second ? second : first;
  const auto a = static_cast<Arithmetic<T>>(+first);
  const auto b = static_cast<Arithmetic<T>>(+second);
  return static_cast<T>(op == ncclProd ? a * b : a + b);
}

}  // namespace

std::size_t size_of(ncclDataType_t type) {
  std::size_t size = type == ncclFloat8e4m3 || type == ncclFloat8e5m2 ? 1 : 0;
  with_type(type, [&](auto zero) { size = sizeof(zero); });
  return size;
}

bool can_reduce(ncclDataType_t type) {
  return with_type(type, [](auto /*zero*/) {});
}

void multiply(std::span<std::byte> values, ncclDataType_t type, const Factor& factor) {
  with_type(type, [&]<typename T>(T /*zero*/) {
    const T by = *static_cast<const T*>(factor.on_device ? factor.on_device : factor.value.data());
    for (T& value : std::span(reinterpret_cast<T*>(values.data()), values.size() / sizeof(T)))
      value = combine(value, by, ncclProd);
  });
}

void reduce(std::span<const std::byte> parts, std::span<std::byte> result, ncclDataType_t type,
            ncclRedOp_t op) {
  with_type(type, [&]<typename T>(T /*zero*/) {
    const auto* inputs = reinterpret_cast<const T*>(parts.data());
    const std::size_t length = result.size() / sizeof(T);
    const auto members = static_cast<int>(parts.size() / std::max<std::size_t>(result.size(), 1));
    // NCCL averages floats by scaling each before the sum, and integers by dividing after it.
    const auto input = [&](std::size_t index) {
      return op == ncclAvg && !std::is_integral_v<T>
                 ? combine(inputs[index], static_cast<T>(1.0 / members), ncclProd)
                 : inputs[index];
    };
    for (std::size_t i = 0; i < length; ++i) {
      T total = input(i);
      for (int member = 1; member < members; ++member)
        total = combine(total, input((member * length) + i), op);
      if constexpr (std::is_integral_v<T>) total /= op == ncclAvg ? members : 1;
      reinterpret_cast<T*>(result.data())[i] = total;
    }
  });
}

}  // namespace simgpu
