#pragma once

#include "rankmesh/advisor/workload.h"

namespace rankmesh::advisor {

/// The bytes of one layer's activations on one GPU, for one micro-batch.
struct LayerActivations {
  double kept = 0;  ///< from the forward pass until the backward pass
  /// What the backward pass needs in addition while it is in this layer: gradients, and whatever it
  /// computes again.
  double working = 0;
};

LayerActivations layer_activations(const Workload& workload, const Layout& layout,
                                   bool has_experts);

/// Returns the bytes of the tokens that one GPU sends to the experts of one layer.
double dispatched_bytes(const Workload& workload, const Layout& layout);

}  // namespace rankmesh::advisor
