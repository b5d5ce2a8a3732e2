#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <ATen/core/Tensor.h>

namespace rankmesh::detail::reshard {

using Checksum = std::uint64_t;

/// A tensor's values, after they have been cast to `dtype`.
struct ChecksumInput {
  at::Tensor tensor;
  at::ScalarType dtype;
};

/// A checksum of the bits of each, in row-major order. It does not depend on the strides or the
/// device. A change within any one aligned word of 8 bytes always changes it, and so does nearly
/// every other change, a change of order included. It is not cryptographic.
///
/// Each tensor is read on its own device, which is the CPU or one GPU. On the GPU the work is
/// ATen's operators on the current stream, and the host waits for it once. The buffers take 12 MiB
/// at most, besides the digests, of which there is a word for each 63 KiB and up to 65 for each
/// tensor. `by_aten_on_cpu` lets a test run the GPU's code on tensors that are all on the CPU.
std::vector<Checksum> checksums_of(std::span<const ChecksumInput> all, bool by_aten_on_cpu = false);

}  // namespace rankmesh::detail::reshard
