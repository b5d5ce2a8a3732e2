#pragma once

#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdint>
#include <vector>

#include "rankmesh/tests/simgpu/cuda/stream.h"

namespace simgpu {

/// Each GPU has $SIMGPU_MEMORY_MIB of memory, or 80 GiB by default.
std::int64_t device_memory();

/// The machine's $SIMGPU_DEVICES GPUs (8 by default) that $CUDA_VISIBLE_DEVICES leaves. Everywhere
/// else, a device is an index into this list.
const std::vector<int>& visible_devices();
int machine_devices();

/// The calling thread's.
int& current_device();

void start_cuda();
/// Makes the device's context, which is what first using a GPU costs.
void use_device(int device);
bool has_context(int device);

/// Takes device memory, or gives it back. False if there is not enough.
bool charge(int device, std::int64_t bytes);
std::int64_t memory_in_use(int device);

Stream& new_stream(int priority);
/// Null is the current device's default stream.
Stream& stream_of(cudaStream_t handle);
void synchronize_device(int device);

/// Returns `error`, and leaves it for cudaGetLastError.
cudaError_t fail(cudaError_t error);

/// The error of a kernel that has failed. From then on no kernel of the process runs, and every
/// call that touches a stream or an event returns this error.
extern std::atomic<cudaError_t> sticky_error;

/// While this is set, kernels and NCCL calls do nothing and events complete at once, so that a
/// benchmark measures the host's code alone. `simgpu_set_instant()` sets it.
extern std::atomic<bool> instant;

}  // namespace simgpu
