#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

namespace rankmesh::detail::reshard {

using Checksum = std::uint64_t;

/// A tensor to be checksummed, and the dtype to which its values are cast first.
struct ChecksumInput {
  at::Tensor tensor;
  at::ScalarType dtype;
};

/// Returns a checksum of the bits of each tensor, taken in row-major order. It does not depend on
/// the strides or the device. Any change within one aligned word of 8 bytes always changes it, and
/// so does nearly every other change, including a change of order. It is not cryptographic.
///
/// Each tensor is read on its own device, which must be the CPU or one and the same GPU. On the GPU
/// the work runs as ATen operators on the current stream, and the host waits for it once. The
/// buffers take at most 12 MiB, plus one word for each 63 KiB of input and up to 65 words for each
/// tensor.
///
/// `by_aten_on_cpu` lets a test run the GPU's code on tensors that are all on the CPU.
std::vector<Checksum> checksums_of(std::span<const ChecksumInput> all, bool by_aten_on_cpu = false);

}  // namespace rankmesh::detail::reshard
