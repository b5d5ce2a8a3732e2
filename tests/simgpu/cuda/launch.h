#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "rankmesh/tests/simgpu/cuda/stream.h"

namespace simgpu {

/// Runs `step` in stream order or, if the stream is being captured, at each launch of the graph.
void launch(cudaStream_t stream, Step step);

/// Ties `resource` to the life of the graph that is being captured. False if none is.
bool retain_in_graph(cudaStream_t stream, std::shared_ptr<void> resource);

}  // namespace simgpu
